"""The maintenance passes of one worker, and what each means for the others."""

import math
import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from django_pgjobs.conf import Config
from django_pgjobs.maintenance.promoter import Promoter
from django_pgjobs.maintenance.pruner import Pruner
from django_pgjobs.maintenance.reaper import Reaper
from django_pgjobs.maintenance.releaser import Releaser
from django_pgjobs.maintenance.scheduler import Scheduler
from django_pgjobs.states import FINISHED
from django_pgjobs.store.connection import ControlConnection, ControlError
from django_pgjobs.worker.gates import Gates
from django_pgjobs.worker.held import Held
from django_pgjobs.worker.journal import log_reaped, log_unstarted
from django_pgjobs.worker.lanes import Lanes

# In heartbeat intervals. An error stops all work until the next heartbeat, so a pass that kept
# failing and was due again by then would leave no time for claims, or for the other passes.
REST_WHEN_FAILING = 5

_Pass: TypeAlias = Promoter | Scheduler | Reaper | Releaser | Pruner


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
        self._passes: dict[_Pass, Callable[[list[int]], object]] = {
            self.promoter: self._promote,
            self.scheduler: self._tick,
            self.reaper: self._reap,
            self.releaser: self._release,
            self.pruner: lambda ended: self.pruner.run_once(),
        }
        # Those whose last run failed, and when each may run again.
        self._failing: dict[_Pass, float] = {}
        self._rest = REST_WHEN_FAILING * config.heartbeat_interval

    @property
    def due(self) -> float:
        return min(map(self._due, self._passes))

    @property
    def is_settled(self) -> bool:
        """Whether no pass is about to make a job ready."""
        due_now = self.promoter.has_more or self.scheduler.due <= time.monotonic()
        return not (due_now or self.reaper.is_watching or self.releaser.due < math.inf)

    def run(self, ended: list[int]) -> None:
        """Run the passes that are due, and add the jobs that they end to `ended`."""
        for each, run in self._passes.items():
            if time.monotonic() >= self._due(each):
                try:
                    run(ended)
                except ControlError:
                    rest = self._rest if each in self._failing else 0
                    self._failing[each] = time.monotonic() + rest
                    raise
                self._failing.pop(each, None)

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

    def _due(self, each: _Pass) -> float:
        return max(each.due, self._failing[each]) if each in self._failing else each.due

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

    def _tick(self, ended: list[int]) -> None:
        if self.scheduler.run_once():
            self.expect_job(0)

    def _reap(self, ended: list[int]) -> None:
        for reaped in self.reaper.run_once():
            log_reaped(reaped)
            self.expect_job(0)
            if reaped.status in FINISHED:
                ended.append(reaped.suspicion.key[0])

    def _release(self, ended: list[int]) -> None:
        for released in self.releaser.run():
            ended += released.ended
            for job_id in released.ended:
                log_unstarted(job_id, "will not run, because of a dependency or its batch")
            if released.progressed:
                self.lanes.wake()
                self.gates.wake()
