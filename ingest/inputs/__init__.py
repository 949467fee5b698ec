"""Turning built-in families and the user's files into samples."""
