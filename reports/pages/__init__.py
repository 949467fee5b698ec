"""The pages of `report`, `inspect` and `compare`. Each is one HTML file that needs no network."""
