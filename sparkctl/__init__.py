"""Control daemon and CLI for clusters of NVIDIA DGX Sparks."""

__version__ = "0.2.0"
