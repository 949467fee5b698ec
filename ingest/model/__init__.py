"""Finding, loading and running a model. This folder knows nothing of what a pass is for."""
