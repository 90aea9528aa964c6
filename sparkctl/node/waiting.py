"""Waiting for something that cannot say when it happens."""

import time
from collections.abc import Callable


def wait_until(
    condition: Callable[[], object], seconds: float, *, quickest: float = 0.004, slowest: float = 0.1
) -> bool:
    """Looks often at first and then less, so that a quick change is seen at once and a long wait is cheap."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited >= seconds:
            return False
        time.sleep(min(slowest, quickest + waited / 10))
    return True
