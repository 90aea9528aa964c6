"""The daemon's HTTP routes, with a file for each subject."""
