"""Waiting for something that happens in another process or thread."""

import time


def wait_until(condition, timeout=60, what=None):
    """Return the first true result of `condition()`, or fail after `timeout` seconds.

    `what` completes "waiting for ..."; a function is called only on failure, to describe the end.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            wanted = what() if callable(what) else what or condition
            raise AssertionError(f"gave up after {timeout} s of waiting for {wanted}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result
