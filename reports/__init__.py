"""Charts and pages. Their numbers come from SQL."""
