"""The named faults. Each strikes one running job, with a second worker standing by."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from chaos import procfs, waiting
from chaos.arena import Arena, Order, Setup
from chaos.sidelog import Event
from chaos.worker import Worker
from devtools.postgres import Postgres

KEY = "job"
LEASE = Setup().lease
TIMEOUT = 6
GATED = Order("gated", KEY)


class Scene(NamedTuple):
    arena: Arena
    server: Postgres
    start: Event

    @property
    def victim(self) -> Worker:
        return self.arena.workers[self.start.worker]

    def wait_for_restart(self) -> float:
        return self.arena.side.wait(KEY, "start", after=self.start.at).at

    def wait_until_gone(self) -> float:
        waiting.until(lambda: procfs.is_gone(self.start.pid), "the job's process to end")
        return time.monotonic()


@dataclass(frozen=True, kw_only=True)
class Scenario:
    fault: str
    # What the time runs to.
    until: str
    # Returns the seconds measured, if there are any to measure.
    play: Callable[[Scene], float | None]
    target: float | None = None
    order: Order = GATED
    # The reasons that the job's history must show.
    history: tuple[str, ...] = ("lost",)
    route: Literal["direct", "pooler", "pooler and direct alias"] = "direct"
    stops_server: bool = False


def _crash(scene: Scene) -> float:
    scene.arena.side.open("crash")
    crashed = scene.arena.side.wait(KEY, "crash")
    waiting.until(lambda: scene.arena.query("SELECT 1 FROM django_pgjobs_attempt"), "the requeue")
    return time.monotonic() - crashed.at


def _kill(scene: Scene) -> float:
    began = time.monotonic()
    scene.victim.kill()
    return scene.wait_for_restart() - began


def _lose(fault: Callable[[Worker], AbstractContextManager[None]], scene: Scene) -> float:
    began = time.monotonic()
    with fault(scene.victim):
        restarted = scene.wait_for_restart()
        # Time for the old copy to show, should it still be running.
        waiting.sleep(2)
    scene.wait_until_gone()
    return restarted - began


def _time_out(scene: Scene) -> float:
    return scene.wait_until_gone() - scene.start.at - TIMEOUT


def _leave_alone(scene: Scene) -> None:
    scene.arena.side.wait(KEY, "end")


def _stop_server(seconds: float, scene: Scene) -> float:
    scene.server.stop()
    waiting.sleep(seconds)
    scene.server.start()
    back = time.monotonic()
    ticked = scene.arena.side.wait(KEY, "tick", after=back)
    # Long enough for a reaper to take the job, had the outage misled it.
    waiting.sleep(1.5 * LEASE)
    return ticked.at - back


_ELSEWHERE = "running elsewhere"
_RESUMED = "resumed, once it is back"
_partition = partial(_lose, Worker.partitioned)

SCENARIOS = [
    Scenario(
        fault="executor crash (segfault)",
        until="requeued",
        play=_crash,
        target=1,
        order=Order("segfault", KEY),
        history=("crash",),
    ),
    Scenario(fault="kill -9 of a whole worker", until=_ELSEWHERE, play=_kill, target=5),
    Scenario(fault="silent partition", until=_ELSEWHERE, play=_partition, target=15),
    Scenario(
        fault="frozen host", until=_ELSEWHERE, play=partial(_lose, Worker.frozen_host), target=15
    ),
    Scenario(
        fault="timeout ignored (stuck in C)",
        until="process gone",
        play=_time_out,
        target=3,
        order=Order("stuck_in_c", KEY, [600], {"timeout": TIMEOUT, "max_attempts": 1}),
        history=("timeout",),
    ),
    Scenario(
        fault="GIL held for three leases",
        until="left alone",
        play=_leave_alone,
        order=Order("stuck_in_c", KEY, [round(3 * LEASE)]),
        history=(),
    ),
    *(
        Scenario(
            fault=fault,
            until=_RESUMED,
            play=partial(_stop_server, seconds),
            history=(),
            stops_server=True,
        )
        for fault, seconds in [("PostgreSQL restart", 0), ("database down for 60 s", 60)]
    ),
    Scenario(fault="PgBouncer: kill -9", until=_ELSEWHERE, play=_kill, target=15, route="pooler"),
    Scenario(
        fault="PgBouncer: silent partition",
        until=_ELSEWHERE,
        play=_partition,
        target=15,
        route="pooler",
    ),
    Scenario(
        fault="PgBouncer, direct alias: kill -9",
        until=_ELSEWHERE,
        play=_kill,
        target=5,
        route="pooler and direct alias",
    ),
]
