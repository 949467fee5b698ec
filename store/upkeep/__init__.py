"""Looking after a lake: counting, checking, pruning and merging it."""
