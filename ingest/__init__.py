"""Running a model on inputs and storing the results. Each folder imports only those listed before it.

They are `files`, `study`, `inputs`, `tokens`, `model`, `capture`, `forecast`, `checks`, `job` and `edits`.
"""
