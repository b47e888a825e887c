import time

PATIENCE = 40


def wait_for(condition, what="", timeout=PATIENCE):
    """Return the condition's first true value, or fail."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up after {timeout} s waiting for {what or condition}")
        time.sleep(0.02)
    return value
