"""Playbooks: a fixed list of steps, read from YAML, checked whole, and then taken in order."""
