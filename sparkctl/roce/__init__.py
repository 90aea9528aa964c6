"""Node facts in; each rank's rails, addresses and GID index out."""
