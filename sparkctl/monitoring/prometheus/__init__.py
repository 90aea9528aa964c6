"""The `/metrics` endpoint."""
