"""The statistics of `attnlake compare`, which finds the measurements that tell groups of keys apart."""
