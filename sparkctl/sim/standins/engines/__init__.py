"""Strict stand-ins for the inference engines. `rank.py` has what they share."""
