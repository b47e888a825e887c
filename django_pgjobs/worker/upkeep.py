"""The maintenance passes of one worker, and what each means for the others."""

import math
import time
from collections.abc import Iterable

from django_pgjobs.conf import Config
from django_pgjobs.maintenance.promoter import Promoter
from django_pgjobs.maintenance.pruner import Pruner
from django_pgjobs.maintenance.reaper import Reaper
from django_pgjobs.maintenance.releaser import Releaser
from django_pgjobs.maintenance.scheduler import Scheduler
from django_pgjobs.states import FINISHED
from django_pgjobs.store.connection import ControlConnection
from django_pgjobs.worker.gates import Gates
from django_pgjobs.worker.held import Held
from django_pgjobs.worker.journal import log_reaped, log_unstarted
from django_pgjobs.worker.lanes import Lanes


class Upkeep:
    def __init__(
        self, db: ControlConnection, config: Config, worker_id: str, lanes: Lanes, gates: Gates
    ) -> None:
        self.lanes = lanes
        self.gates = gates
        self.promoter = Promoter(db, config)
        self.scheduler = Scheduler(db, worker_id)
        self.releaser = Releaser(db)
        self.reaper = Reaper(db)
        self.pruner = Pruner(db, config)

    @property
    def due(self) -> float:
        passes = (self.promoter, self.scheduler, self.releaser, self.reaper, self.pruner)
        return min([each.due for each in passes])

    @property
    def is_settled(self) -> bool:
        """Whether no pass is about to make a job ready."""
        due_now = self.promoter.has_more or self.scheduler.due <= time.monotonic()
        return not (due_now or self.reaper.is_watching or self.releaser.due < math.inf)

    def run(self, ended: list[int]) -> None:
        """Run the passes that are due, and add the jobs that they end to `ended`."""
        if time.monotonic() >= self.promoter.due:
            self._promote(ended)
        if time.monotonic() >= self.scheduler.due and self.scheduler.run_once():
            self.expect_job(0)
        if time.monotonic() >= self.reaper.due:
            for reaped in self.reaper.run_once():
                log_reaped(reaped)
                self.expect_job(0)
                if reaped.status in FINISHED:
                    ended.append(reaped.suspicion.key[0])
        if time.monotonic() >= self.releaser.due:
            released = self.releaser.run_once()
            ended += released.ended
            for job_id in released.ended:
                log_unstarted(job_id, "will not run, because of a dependency or its batch")
            if released.progressed:
                self.lanes.wake()
                self.gates.wake()
        if time.monotonic() >= self.pruner.due:
            self.pruner.run_once()

    def expect_job(self, seconds: float) -> None:
        """Take note that a job of any kind is due now, or in so many seconds."""
        if seconds:
            self.promoter.expect(seconds)
        else:
            self.lanes.wake()
            self.gates.wake()
            self.releaser.wake()

    def expect_anything(self, *, hurry: bool = False) -> None:
        """Look for every kind of work, dependencies and batches that are new included."""
        self.lanes.wake(hurry=hurry)
        self.gates.expect_new(hurry=hurry)
        self.promoter.wake()

    def recorded(self, jobs: Iterable[Held]) -> None:
        self.gates.release(job.claim.id for job in jobs)
        self.releaser.wake()

    def _promote(self, ended: list[int]) -> None:
        promotion = self.promoter.run_once()
        ended += promotion.expired
        for job_id in promotion.expired:
            log_unstarted(job_id, "expired before it started, and was cancelled")
        self.releaser.watch(dependencies=promotion.has_dependencies, batches=promotion.has_batches)
        if promotion.promoted or promotion.expired:
            self.expect_job(0)
        elif promotion.has_limited:
            self.gates.check(has_other_work=not self.lanes.found_nothing)
