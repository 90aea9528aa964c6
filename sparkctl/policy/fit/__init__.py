"""Whether a model fits on its nodes, and with how many KV tokens."""
