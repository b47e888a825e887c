"""The soak's jobs."""

import random

from chaos.arena import Order, Setup

MIX = {"instant": 70, "atomic": 18, "checkpointing": 5, "ticking": 5, "at-most-once": 2}
# No job does wrong, so however often faults strike one, it has to succeed in the end.
PERSISTENT = {"max_attempts": 1000, "max_crashes": 1000, "backoff": 0.1}


def plan(count: int, duration: float, setup: Setup, chance: random.Random) -> list[Order]:
    """Return jobs that fall due evenly over `duration`."""
    kinds = chance.choices(list(MIX), list(MIX.values()), k=count)
    return [
        _order(kind, f"{kind}-{number}", duration * number / count, setup, chance)
        for number, kind in enumerate(kinds)
    ]


def _order(kind: str, key: str, due: float, setup: Setup, chance: random.Random) -> Order:
    options = PERSISTENT | {"run_after": due}
    interval = setup.interval
    match kind:
        case "instant":
            return Order("ticking", key, [0], options)
        case "ticking":
            return Order("ticking", key, [chance.uniform(0.2, 2) * interval], options)
        case "at-most-once":
            once = options | {"max_attempts": 1}
            return Order("ticking", key, [chance.uniform(0, 0.5) * interval], once)
        case "atomic":
            return Order("atomic", key, [chance.expovariate(8) * interval], options, steps=1)
        case _:
            # A few last longer than a lease.
            steps = 12 * setup.missed if chance.random() < 0.02 else chance.randint(2, 8)
            return Order("checkpointing", key, [steps, interval / 10], options, steps=steps)
