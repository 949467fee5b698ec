"""Working out, from what a lake holds, the study file that makes some of its keys again."""
