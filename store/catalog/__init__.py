"""Which records a lake holds now: its commits, and what they add up to."""
