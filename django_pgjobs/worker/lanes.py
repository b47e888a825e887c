"""Where the ready jobs are, and when it is worth looking again."""

import time
from collections.abc import Sequence

from django_pgjobs.conf import Config
from django_pgjobs.store import claim, notify
from django_pgjobs.store.claim import Claim, Lane
from django_pgjobs.store.connection import ControlConnection

MAX_LANES = 32
# A survey starts at the head of the index, so an open snapshot can make it slow. Spacing
# surveys by their own cost bounds their share of the time: less when only double-checking.
SPACING_WHEN_WOKEN = 4
SPACING_WHEN_FLOWING = 100
# However slow, a job that committed behind a cursor is found within this.
MAX_SPACING = 1.0
HURRIED_POLL = 0.005
FIRST_RETRY = 0.02


class Lanes:
    def __init__(self, db: ControlConnection, config: Config, queues: Sequence[str]) -> None:
        self.db = db
        self.queues = queues
        self.poll_interval = config.poll_interval
        self.suspect_waits = False
        self.survey_due = 0.0
        # True from a look that found nothing to claim until there is reason for another.
        self.found_nothing = False
        self._lanes: list[Lane] = []
        self._surveyed_at = 0.0
        self._costs = (0.0, 0.0)
        self._hurry_until = 0.0
        self._retry = FIRST_RETRY
        self._fresh = False

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def wake(self, *, hurry: bool = False) -> None:
        """Look again soon. With `hurry`, keep looking: the sender has stopped notifying."""
        self.found_nothing = False
        self.survey_due = min(self.survey_due, self._spaced(SPACING_WHEN_WOKEN))
        if hurry:
            self._hurry_until = time.monotonic() + notify.WINDOW + 4 * HURRIED_POLL

    def survey(self) -> None:
        lanes, self.suspect_waits = claim.survey(self.db, self.queues)
        self._surveyed_at = time.monotonic()
        self._costs = (self._costs[1], self.db.last_duration)
        self._lanes = sorted(lanes, key=_urgency)
        self._fresh = True
        self.found_nothing = not (lanes or self.suspect_waits)
        if lanes:
            self.survey_due = self._spaced(SPACING_WHEN_FLOWING)
        else:
            self._rest(self.poll_interval)

    def first(self) -> list[Lane]:
        return self._lanes[:MAX_LANES]

    def advance(self, last: Claim | None, *, exhausted: bool) -> None:
        """Move the cursors past a claim on first(), whose final job was `last`."""
        fresh, self._fresh = self._fresh, False
        if exhausted:
            del self._lanes[:MAX_LANES]
        elif last is not None:
            reached = [lane[:2] for lane in self._lanes].index((last.queue_name, last.priority))
            self._lanes[: reached + 1] = [Lane(last.queue_name, last.priority, last.id + 1)]
            self._lanes.sort(key=_urgency)
        if last is not None:
            self._retry = FIRST_RETRY
        elif exhausted and fresh and not self._lanes:
            # The jobs just seen are locked. A claim that locked them may yet leave them.
            self.found_nothing = not self.suspect_waits
            self._rest(self._retry)
            self._retry = min(self._retry * 2, self.poll_interval)

    def _rest(self, seconds: float) -> None:
        if self._surveyed_at < self._hurry_until:
            seconds = HURRIED_POLL
        self.survey_due = max(self._surveyed_at + seconds, self._spaced(SPACING_WHEN_WOKEN))

    def _spaced(self, spacing: int) -> float:
        # The lesser of two, so that one hiccup does not blind the worker.
        return self._surveyed_at + min(spacing * min(self._costs), MAX_SPACING)


def _urgency(lane: Lane) -> tuple[int, int]:
    return -lane.priority, lane.first_id
