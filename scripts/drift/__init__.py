"""Compares what sparkctl relies on with the engines' published packages."""
