"""A stand-in for the docker command. A container is a host process with a narrowed view."""
