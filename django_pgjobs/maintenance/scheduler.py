"""Enqueue the jobs of schedules. Every worker does, and the database lets one of them."""

import logging
import math
import time
from collections.abc import Iterable
from datetime import datetime, timedelta

from cronsim import CronSimError

from django_pgjobs.conf import DAY
from django_pgjobs.store import notify, ticks
from django_pgjobs.store.db import Database
from django_pgjobs.store.ticks import Declaration, Stored
from django_pgjobs.text import describe, one_line

logger = logging.getLogger("django_pgjobs")

# How soon a change by another worker is seen.
READ_INTERVAL = 5.0
TOUCH_INTERVAL = 60.0
RETRY = 0.25
# A tick was missed if it came before this worker did, or is this late.
MISSED_AFTER = timedelta(minutes=1)
# A row outlives its code, so that a rollback finds a paused schedule paused.
FORGET_AFTER = 30 * DAY


class Scheduler:
    def __init__(self, db: Database, worker_id: str) -> None:
        self.db = db
        self.worker_id = worker_id
        self.due = math.inf
        self._declared: dict[str, Declaration] = {}
        # A worker writes its own version once. After that it follows any live worker's, so
        # that the two sides of a rolling deploy do not take turns.
        self._unwritten: set[str] = set()
        self._unreadable: set[Declaration] = set()
        self._since: datetime | None = None
        self._touch_at = 0.0

    def declare(self, declarations: Iterable[Declaration]) -> None:
        earlier, self._declared = self._declared, {each.name: each for each in declarations}
        self._unwritten |= {n for n, each in self._declared.items() if earlier.get(n) != each}
        self.due = 0

    def run_once(self) -> int:
        """Return how many jobs it enqueued."""
        began = time.monotonic()
        self.due = began + RETRY
        names = {name for each in self._declared.values() for name in each.names}
        if began >= self._touch_at:
            ticks.touch(self.db, names, FORGET_AFTER)
            self._touch_at = began + TOUCH_INTERVAL
        if not self._declared:
            self.due = self._touch_at
            return 0
        now, stored = ticks.read(self.db, names)
        read_at = time.monotonic()
        self._since = self._since or now
        enqueued, wait = 0, READ_INTERVAL
        # A row that a task has by name is not another's by alias.
        renamed = (row for row in stored if row.declaration.name not in self._declared)
        rows = {name: row for row in renamed for name in row.declaration.names}
        rows |= {row.declaration.name: row for row in stored}
        for own in self._declared.values():
            found = next((rows[name] for name in (own.name, *own.names) if name in rows), None)
            if (row := self._reconcile(own, found, now)) is None:
                wait = min(wait, RETRY)
                continue
            count, next_run_at = self._tick(row, now)
            enqueued += count
            wait = min(wait, (next_run_at - now).total_seconds())
        self.due = read_at + wait
        if enqueued:
            notify.send(self.db, notify.BLOCKED)
        return enqueued

    def _reconcile(self, own: Declaration, row: Stored | None, now: datetime) -> Stored | None:
        """Return the schedule in force, having written it if need be; None if that was in vain."""
        if row is None or (
            (own.name in self._unwritten or not row.is_owned) and row.declaration != own
        ):
            first = next(own.timetable.after(now))
            if row and row.next_run_at <= now:
                # A tick that is due stays due.
                first = row.next_run_at
            if not ticks.declare(self.db, own, self.worker_id, row, first):
                return None
            row = Stored(own, first, is_owned=True)
        self._unwritten.discard(own.name)
        return row

    def _tick(self, row: Stored, now: datetime) -> tuple[int, datetime]:
        """Return how many jobs were enqueued, and when to look again."""
        schedule, name = row.declaration, one_line(row.declaration.name)
        if row.next_run_at > now:
            return 0, row.next_run_at
        try:
            following = next(schedule.timetable.after(now))
            due = schedule.timetable.latest(max(schedule.catch_up, 1), row.next_run_at, now)
        except (CronSimError, LookupError) as error:
            # Another worker wrote it, and will tick.
            if schedule not in self._unreadable:
                self._unreadable.add(schedule)
                logger.warning("The schedule of %s cannot be read here: %s", name, describe(error))
            return 0, now + timedelta(seconds=READ_INTERVAL)
        if not schedule.catch_up and due[-1] < max(self._since or now, now - MISSED_AFTER):
            due = []
        if not (done := ticks.tick(self.db, row, due, following)):
            return 0, min(following, now + timedelta(seconds=RETRY))
        count, paused = done
        if due and not count and not paused:
            logger.info("A tick of %s is skipped, as its last run has not finished.", name)
        return count, following
