"""Turning samples into the tokens that a model reads."""
