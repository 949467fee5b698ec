"""Trying a model before its results are trusted, in an ingest and in `attnlake check`."""
