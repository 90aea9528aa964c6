"""What the lab needs that is slow to make, and so is made once and kept in the cache."""
