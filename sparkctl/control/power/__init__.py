"""Cycling a node's power: when the owner asks, when it has frozen, and when its GPU's clock is stuck."""
