"""What the real agent and the one in memory must both do, so that tests/control tells the truth."""
