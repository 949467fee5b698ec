"""The jobs that look after a lake: counting, verifying, repairing, pruning, merging and compacting."""
