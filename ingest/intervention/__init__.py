"""The job that runs a model again with edits, and keeps what they do to its predictions."""
