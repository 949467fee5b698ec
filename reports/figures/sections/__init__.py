"""The definitions of the figures, with a file for each topic of the report."""
