"""Find, in the side log alone, the copies of a job that ran at the same time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from chaos.sidelog import Event

# A host that was frozen whole runs its jobs until its watchdog is scheduled. No queue can
# prevent that, so this much after a thaw is reported apart. Anything later is an overlap.
THAW_ALLOWANCE = 1.0


class Overlap(NamedTuple):
    # By key: how long a copy went on after its successor had started.
    seconds: dict[str, float]
    # By key: how long a superseded copy went on after its host thawed.
    after_thaw: dict[str, float]


def measure(events: Iterable[Event], thaws: Mapping[str, Sequence[float]]) -> Overlap:
    """`thaws` holds, for each worker, the moments when its frozen host ran again."""
    found = Overlap({}, {})
    starts: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.at):
        if event.what == "start":
            starts[event.key].append(event)
        successor = next((s for s in starts[event.key] if s.attempt > event.attempt), None)
        if successor is None:
            continue
        thaw = max((at for at in thaws.get(event.worker, ()) if at <= event.at), default=None)
        if thaw is not None and event.at - thaw <= THAW_ALLOWANCE:
            found.after_thaw[event.key] = event.at - thaw
        else:
            found.seconds[event.key] = event.at - successor.at
    return found
