"""Runs a job: its items on each node, within its limits, and their files back to the controller."""
