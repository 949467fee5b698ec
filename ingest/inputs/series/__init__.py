"""A user's series: from a file or an array, through a table, to the windows that are its realizations."""

from attnlake.ingest.inputs.series.read import read_series

__all__ = ["read_series"]
