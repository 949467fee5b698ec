"""A data lake of language-model attention and hidden states. Start at `attnlake.api`."""
