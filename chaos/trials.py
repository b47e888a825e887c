"""Play the named faults on default settings, side by side, each on a database of its own."""

import random
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from chaos import checks, waiting
from chaos.arena import Arena, Setup
from chaos.scenarios import KEY, Scenario, Scene
from devtools.pgbouncer import PgBouncer
from devtools.postgres import Postgres, scratch_database

# Starting takes a core, and several starts at once would distort the other trials' times.
_starting = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Trial:
    seconds: float | None = None
    overlap: float = 0
    after_thaw: float | None = None
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    scenario: Scenario
    # Empty where it could not be played.
    trials: Sequence[Trial]

    @property
    def times(self) -> list[float]:
        return [trial.seconds for trial in self.trials if trial.seconds is not None]

    @property
    def met(self) -> bool:
        target = self.scenario.target
        in_time = target is None or all(seconds <= target for seconds in self.times)
        return in_time and not any(trial.problems for trial in self.trials)


def run(scenarios: Sequence[Scenario], rounds: int, seed: int, without: str | None) -> list[Row]:
    """Return a row for each scenario. One that needs a missing PgBouncer has no trials."""
    chance = random.Random(seed)
    playable = [s for s in scenarios if s.route == "direct" or PgBouncer.available()]
    # Outages take longest, so they start first.
    queue = sorted(playable[::-1] * rounds, key=lambda scenario: not scenario.stops_server)
    setup = Setup(without=without)
    with Postgres() as shared:
        calls = [partial(_try, s, shared, setup, chance.random()) for s in queue]
        played = list(zip(queue, waiting.side_by_side(calls), strict=True))
    return [Row(each, [trial for s, trial in played if s is each]) for each in scenarios]


def _try(scenario: Scenario, shared: Postgres, setup: Setup, phase: float) -> Trial:
    try:
        with ExitStack() as stack:
            with _starting:
                waiting.sleep(0)
                scene = _stage(scenario, shared, setup, stack)
            # A fault can come at any point between two heartbeats.
            waiting.sleep((1 + phase) * setup.interval)
            return _judge(scenario, scene.arena, scenario.play(scene))
    except TimeoutError as error:
        return Trial(problems=["\n".join([str(error), *getattr(error, "__notes__", [])])])


def _stage(scenario: Scenario, shared: Postgres, setup: Setup, stack: ExitStack) -> Scene:
    server = stack.enter_context(Postgres()) if scenario.stops_server else shared
    url = server.url if scenario.stops_server else stack.enter_context(scratch_database(server.url))
    pooler = None if scenario.route == "direct" else stack.enter_context(PgBouncer(url))
    arena = stack.enter_context(Arena(url, setup))
    arena.prepare([scenario.order])
    for _ in range(2):
        arena.add_worker(
            "--processes=1",
            pooler_port=pooler.port if pooler else None,
            direct_alias=scenario.route == "pooler and direct alias",
        )
    return Scene(arena, server, arena.side.wait(KEY, "start"))


def _judge(scenario: Scenario, arena: Arena, seconds: float | None) -> Trial:
    arena.side.open("end")
    finished = "SELECT 1 FROM django_pgjobs_job WHERE finished_at IS NOT NULL"
    waiting.until(lambda: arena.query(finished), "the job to finish")
    evidence = checks.Evidence.gather(arena, [scenario.order])
    problems = [problem for found in checks.violations(evidence).values() for problem in found]
    history = tuple(r for (r,) in arena.query("SELECT reason FROM django_pgjobs_attempt"))
    if history != scenario.history:
        problems.append(f"its history is {list(history)}, not {list(scenario.history)}")
    thawed = any(evidence.thaws.values())
    return Trial(
        seconds=seconds,
        overlap=evidence.overlap.seconds.get(KEY, 0),
        after_thaw=evidence.overlap.after_thaw.get(KEY, 0) if thawed else None,
        problems=problems,
    )
