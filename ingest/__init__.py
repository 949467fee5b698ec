"""From inputs and a model to stored results. Each folder imports only those listed before it.

They are `files`, `study`, `inputs`, `tokens`, `model`, `capture`, `forecast`, `checks`, `job` and `edits`.
"""
