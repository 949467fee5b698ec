"""The size limits of files and groups. Larger means fewer files; smaller means less to redo or rewrite."""

SMALL_CAPTURE = 2**24
"""A capture of at most this many bytes shares its Zarr group with other captures."""
GROUP_CAPTURES, GROUP_BYTES = 1024, 2**30
TABLE_FILE_BYTES = 2**24
"""The size of table file that compaction aims at."""
