"""The decisions, as pure functions that give their reasons."""
