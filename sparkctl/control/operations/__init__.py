"""An operation from its command to its end: planned, checked, stored and run."""
