"""What the tests of real engines install, once, into the cache that the lab uses too."""
