"""The one reader of tables, for series, prompts and text. `read_table` in `formats.py` is its entrance."""
