"""What an edit is, and how one is asked for. `intervention/` plans and runs them."""
