"""The daemon's HTTP server, with a file of handlers for each resource."""
