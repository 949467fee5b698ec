"""The figures of the report: what each one asks of the lake, and which chart draws the answer."""
