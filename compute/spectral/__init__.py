"""The mathematics, as plain functions of arrays. Nothing here knows of a lake or a model."""
