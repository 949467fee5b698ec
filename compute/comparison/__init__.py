"""Which measurements tell groups of keys apart: the statistics of `attnlake compare`."""
