"""What the daemon does unasked: it watches nodes and servers, and recovers what has failed."""
