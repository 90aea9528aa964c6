"""The daemon's process, and its HTTP interface on a Unix socket."""
