"""Applies mods to an image."""

from collections.abc import Callable
from typing import Any

HANDLERS: dict[type, Callable[[Any], object]] = {}
