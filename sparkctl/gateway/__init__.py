"""One endpoint for every model, in a process of its own. `state` and `table` need only the standard library."""
