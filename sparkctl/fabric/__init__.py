"""`sparkctl fabric`: finds the cables between the nodes, and gives their rails addresses."""
