"""Release the jobs whose dependencies have ended, and finish batches."""

import math
import time
from typing import NamedTuple

from django_pgjobs.store import batches, control, dependencies, notify
from django_pgjobs.store.db import Database

BATCH = 1_000
# Spacing passes by their own cost bounds their share of a worker's time.
SPACING = 4
SPACING_FOR_BATCHES = 30
MAX_SPACING = 1.0
CONTENDED_RETRY = 0.02


class Released(NamedTuple):
    # Whether any job may have become due.
    progressed: bool
    # Jobs that it failed or cancelled.
    ended: list[int]


class Releaser:
    """It has no poll of its own: the promoter's tells it whether there is anything to watch."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._dependencies = _Pass(SPACING)
        self._batches = _Pass(SPACING_FOR_BATCHES)
        self._first_due: int | None = None

    @property
    def due(self) -> float:
        return min(self._dependencies.due, self._batches.due)

    def watch(self, *, dependencies: bool, batches: bool) -> None:
        self._dependencies.is_needed, self._batches.is_needed = dependencies, batches
        self.wake()

    def wake(self) -> None:
        """Run soon, if there is anything to watch, as jobs have ended."""
        self._dependencies.wake()
        self._batches.wake()

    def run_once(self) -> Released:
        progressed, ended = False, []
        if self._dependencies.begin():
            release = dependencies.release(self.db, BATCH)
            moved = release.first_due not in (None, self._first_due)
            self._first_due = release.first_due
            self._dependencies.end(again=bool(release.settled or moved))
            if not release.had_turn:
                self._dependencies.due = time.monotonic() + CONTENDED_RETRY
            progressed, ended = bool(release.settled), release.failed
        if self._batches.begin():
            finishing = batches.finish(self.db, BATCH)
            cancelled = control.cancel_latecomers(self.db, BATCH) if finishing.cancelling else []
            self._batches.end(again=finishing.finished == BATCH)
            progressed, ended = progressed or bool(finishing.finished), ended + cancelled
        if ended:
            self.wake()
        if progressed or ended:
            notify.send(self.db)
        return Released(progressed or bool(ended), ended)


class _Pass:
    def __init__(self, spacing: int) -> None:
        self.spacing = spacing
        self.is_needed = False
        self.due = math.inf
        self._began = self._earliest = 0.0

    def wake(self) -> None:
        if self.is_needed:
            self.due = min(self.due, self._earliest)

    def begin(self) -> bool:
        self._began = time.monotonic()
        return self._began >= self.due

    def end(self, *, again: bool) -> None:
        now = time.monotonic()
        self._earliest = now + min(self.spacing * (now - self._began), MAX_SPACING)
        # A pass that has work to do may take half of the time.
        self.due = 2 * now - self._began if again else math.inf
