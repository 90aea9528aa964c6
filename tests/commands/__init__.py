"""The commands that need no daemon, run in the test's process against the real agents of simulated Sparks."""
