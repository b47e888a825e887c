"""Which jobs with limits could start, and whose turn it is."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from django_pgjobs.store import gates
from django_pgjobs.store.connection import ControlConnection
from django_pgjobs.store.gates import Gate, Sighting
from django_pgjobs.worker.lookout import Lookout, Urgency

# A survey reads this many gates. More take turns, a page at a time.
PAGE = 1_024
# Each job of a claim takes up to four advisory locks, which come from a shared pool.
MAX_CLAIM = 32
SPACING_WHEN_FLOWING = 16

_NONE = (math.inf, 0)


@dataclass(slots=True)
class _Known:
    gate: Gate
    priority: int
    first_id: int
    is_suspect: bool
    room: int
    # When this worker last served it. Among equals, the longest wait goes first.
    turn: int


class Gates(Lookout):
    """What it knows is a hint: the claim itself counts. The promoter's poll wakes it."""

    def __init__(self, db: ControlConnection, queues: Sequence[str], poll_interval: float) -> None:
        super().__init__(db, queues, poll_interval)
        self.survey_due, self.found_nothing = math.inf, True
        # That of the first job that could start, and the next lower priority that could.
        self.urgency: Urgency = _NONE
        self.next_priority = gates.ANY_PRIORITY
        self._known: dict[Gate, _Known] = {}
        # The open gates of the highest priority, in turn.
        self._next: list[_Known] = []
        self._start = Gate()
        self._turn = 0
        self._holders: dict[int, Gate] = {}

    def __bool__(self) -> bool:
        return bool(self._next)

    def survey(self) -> None:
        began = time.monotonic()
        sightings, has_more = self._read_page()
        self._surveyed(time.monotonic() - began)
        turns = {gate: known.turn for gate, known in self._known.items()}
        self._known = {s.gate: _Known(*s[:5], turn=turns.get(s.gate, 0)) for s in sightings}
        self._rank()
        self.found_nothing = not (self._next or self.suspect_waits or has_more)
        if self._next or has_more:
            self.survey_due = self._spaced(SPACING_WHEN_FLOWING)
        else:
            waits = [s.opens_in for s in sightings if s.opens_in is not None]
            self._rest(min(waits, default=math.inf))

    def share(self, slots: int) -> dict[Gate, int]:
        """Deal free slots out to the gates whose turn it is."""
        left = min(slots, MAX_CLAIM)
        chosen = sorted(self._next[:left], key=lambda known: known.room)
        depths = {}
        for position, known in enumerate(chosen):
            depths[known.gate] = min(known.room, left // (len(chosen) - position))
            left -= depths[known.gate]
        return depths

    def suspect(self) -> dict[Gate, int]:
        """Hand out a gate whose first job has to run alone."""
        known = next(k for k in self._known.values() if k.is_suspect and k.room > 0)
        known.room = 1
        return {known.gate: 1}

    def advance(self, depths: Mapping[Gate, int], taken: Mapping[int, Gate]) -> None:
        """Take note of a claim on `depths`, which got these job ids."""
        self._holders |= taken
        self._turn += 1
        for gate, depth in depths.items():
            known, ids = self._known[gate], [n for n, each in taken.items() if each == gate]
            known.room = known.room - depth if len(ids) == depth else 0
            if ids:
                known.turn, known.first_id = self._turn, max(ids) + 1
        self._rank()
        if taken or not self._in_vain:
            self._look_again()
        self._claimed(any_job=bool(taken), any_left=bool(self._next))

    def release(self, job_ids: Iterable[int]) -> None:
        """Take note that jobs have left this worker, and so freed their slots."""
        if self._holders and (freed := [g for n in job_ids if (g := self._holders.pop(n, None))]):
            for gate in freed:
                if (known := self._known.get(gate)) and not known.is_suspect:
                    known.room = max(known.room, 0) + 1
            self._rank()
            self._look_again()

    def _read_page(self) -> tuple[list[Sighting], bool]:
        """Read on from the last full page, and round to the start."""
        found = gates.survey(self.db, self.queues, self._start, PAGE)
        last, wrapped = found, False
        if len(found) < PAGE and self._start != Gate():
            last, wrapped = gates.survey(self.db, self.queues, Gate(), PAGE), True
            found = found + last
        if len(last) == PAGE:
            self._start = last[-1].gate
        # Otherwise stay: a closed key may hide gates that have not had their turn.
        elif all(sighting.room > 0 for sighting in last):
            self._start = Gate()
        return found, len(last) == PAGE and not wrapped

    def _rank(self) -> None:
        opened = [known for known in self._known.values() if known.room > 0]
        able = [known for known in opened if not known.is_suspect]
        self.suspect_waits = len(able) < len(opened)
        able.sort(key=lambda known: (-known.priority, known.turn, known.first_id))
        self._next = list(takewhile(lambda known: known.priority == able[0].priority, able))
        oldest = min((known.first_id for known in self._next), default=0)
        self.urgency = (-able[0].priority, oldest) if able else _NONE
        lower = able[len(self._next) : len(self._next) + 1]
        self.next_priority = lower[0].priority if lower else gates.ANY_PRIORITY

    def _look_again(self) -> None:
        if self._next:
            self.found_nothing = False
        else:
            self.wake()
