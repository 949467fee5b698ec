"""What a model is fed: built-in families, and the series and text of users."""
