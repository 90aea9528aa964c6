"""The attended first steps: `init`, `setup` and `daemon install`."""
