"""SSH to the nodes, and the typed client of their agents."""
