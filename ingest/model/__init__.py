"""Everything that touches a checkpoint. All but `checkpoint` and `failures` import torch."""
