"""Storing the model's distribution over the next number of a sequence."""
