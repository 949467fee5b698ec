"""Running a model again with an edit, and keeping what that does to its predictions."""
