"""What `collect` saves: an archive that is safe to share, whose facts `preflight` can judge again."""
