"""Waiting for a condition, with a deadline."""

import time


def wait_until(condition, what="a condition", seconds=30):
    """The first true value of `condition()`. A costly look is followed by a longer pause, to leave others a core."""
    deadline = (looked := time.monotonic()) + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(min(0.4, 0.02 + 1.5 * (time.monotonic() - looked)))
        looked = time.monotonic()
    return value
