"""Control daemon and CLI for clusters of NVIDIA DGX Sparks."""

__version__ = "0.1.0"
