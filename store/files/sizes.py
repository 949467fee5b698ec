"""How much goes into one file or group. Larger means fewer files; smaller means less to redo or rewrite."""

SMALL_CAPTURE = 2**24
"""Up to this many bytes, a capture shares its Zarr group with others."""
GROUP_CAPTURES, GROUP_BYTES = 1024, 2**30
TABLE_FILE_BYTES = 2**24
"""What compaction aims at."""
