"""The lake as SQL: DuckDB views over its tables."""

from attnlake.queries.connection import connect

__all__ = ["connect"]
