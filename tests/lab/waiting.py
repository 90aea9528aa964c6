"""Waiting for a condition, with a deadline."""

import time

from tests.lab.errors import LabError


def wait_until(condition, what, seconds=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s for {what}")
        time.sleep(0.03)
    return value
