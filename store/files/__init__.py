"""The bytes: paths, disks and buckets, Parquet parts and Zarr groups."""
