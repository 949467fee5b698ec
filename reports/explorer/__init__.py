"""The explorer: live pages over a lake, and the server that gives them to a browser."""
