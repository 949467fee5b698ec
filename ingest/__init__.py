"""From inputs and a model to captures: studies, tokenization, planning and the forward pass."""
