"""YAML files into checked settings, with errors that name the file, the line and the key."""
