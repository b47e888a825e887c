"""A stand-in for a partner's flaky webhook, so that the example needs no network."""

import time

QUEUE = "webhooks"
MAX_CONNECTIONS = 2


def post_order(order_id: int, attempt: int) -> str:
    """Return the warehouse's reference. Every tenth order fails on its first try."""
    time.sleep(0.05)
    if order_id % 10 == 0 and attempt == 1:
        raise ConnectionError("The warehouse answered 503 Service Unavailable.")
    return f"WH-{order_id:06}"
