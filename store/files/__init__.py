"""This folder reads and writes a lake's bytes: paths, disks and buckets, Parquet files and Zarr groups."""
