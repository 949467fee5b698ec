"""Everything that touches a checkpoint. Only `checkpoint` may be imported without paying for torch."""
