"""Editing a model, and measuring how its predictions change: the work of `attnlake intervene`."""
