"""Waiting for a condition, with a deadline."""

import time

# Only a test that fails waits this long, so it is far beyond what a busy machine needs.
DEADLINE = 120


def wait_until(condition, what="a condition", seconds=DEADLINE):
    """Returns the first true value of `condition()`. `what` may be a function, which is called on failure.

    A costly look is followed by a longer pause, to leave the awaited work a core.
    """
    deadline = (looked := time.monotonic()) + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(min(0.4, 0.03 + 3 * (time.monotonic() - looked)))
        looked = time.monotonic()
    return value
