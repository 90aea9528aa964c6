"""Reads, hashes and copies weights."""

from collections.abc import Callable
from typing import Any

HANDLERS: dict[type, Callable[[Any], object]] = {}
