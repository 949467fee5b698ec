"""What to run: the options, the ranges of numbers in them, and study files."""
