"""Functions from a table to an Altair chart, and the saving of a chart as a file."""
