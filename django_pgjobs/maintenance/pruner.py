"""Delete finished jobs once their retention has passed."""

import time

from django_pgjobs.conf import Config
from django_pgjobs.states import Status
from django_pgjobs.store import batches, prune
from django_pgjobs.store.db import Database

BATCH = 1_000
INTERVAL = 60.0


class Pruner:
    def __init__(self, db: Database, config: Config) -> None:
        self.db = db
        retention = {
            Status.SUCCEEDED: config.keep_succeeded,
            Status.CANCELLED: config.keep_cancelled,
            Status.FAILED: config.keep_failed,
        }
        self.retention = {status: age for status, age in retention.items() if age is not None}
        self.interval = min([INTERVAL, *(max(age, 1) for age in self.retention.values())])
        self.due = 0.0

    def run_once(self) -> int:
        began = time.monotonic()
        self.due = began + self.interval
        counts = [
            prune.prune(self.db, status, age, BATCH) for status, age in self.retention.items()
        ]
        others = [prune.prune_rates(self.db, BATCH)]
        if Status.SUCCEEDED in self.retention:
            others.append(batches.prune(self.db, self.retention[Status.SUCCEEDED], BATCH))
        if BATCH in counts + others:
            # More are waiting. Catching up may take a quarter of the worker's time.
            self.due = began + 4 * (time.monotonic() - began)
        return sum(counts)
