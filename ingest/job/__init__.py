"""A whole ingest: planning its captures and forecasts, estimating their cost, and running them."""
