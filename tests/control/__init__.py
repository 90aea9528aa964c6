"""The daemon's real objects on a virtual clock, with Sparks in memory and the default timeouts."""
