"""Measurements, each run from the checkout as `python -m benchmarks.NAME`. docs/performance.md has the figures."""

import os

# An installed copy has its bytecode, as the libraries do.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
