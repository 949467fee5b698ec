"""Storing a model's attention, hidden states and log-probabilities."""
