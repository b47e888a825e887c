"""Each check of the chaos run sees what it is there for."""

import random
from dataclasses import replace

import pytest

from chaos import checks, faults, report, sabotage, soak
from chaos.arena import Order, Setup
from chaos.scenarios import SCENARIOS
from chaos.sidelog import Event
from chaos.trials import Row, Trial
from django_pgjobs.store import heartbeat
from django_pgjobs.worker import lease


def event(what, attempt, at):
    return Event("a", what, attempt, f"copy {attempt}", f"worker-{attempt}", 1, at)


RECOVERED = [event("start", 1, 0), event("tick", 1, 1), event("start", 2, 5), event("end", 2, 6)]
SOUND = checks.Evidence(
    orders=[Order("atomic", "a", steps=1)],
    events=RECOVERED,
    statuses={"a": "succeeded"},
    ledger=[("a", 0)],
    thaws={"worker-1": [10]},
    exits={"worker-1": 0},
)


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"statuses": {}}, "no job lost"),
        ({"statuses": {"a": "failed"}}, "no job lost"),
        ({"events": RECOVERED[:-1]}, "no job lost"),
        ({"statuses": {"a": "running"}}, "no job stuck"),
        ({"events": [*RECOVERED, event("tick", 1, 5.5)]}, "no two copies at once"),
        ({"events": [*RECOVERED, event("tick", 1, 12)]}, "no two copies at once"),
        ({"events": [*RECOVERED, event("start", 2, 7)]}, "no start uncounted or forbidden"),
        (
            {"orders": [Order("atomic", "a", options={"max_attempts": 1}, steps=1)]},
            "no start uncounted or forbidden",
        ),
        ({"ledger": []}, "each write exactly once"),
        ({"ledger": [("a", 0), ("a", 0)]}, "each write exactly once"),
        ({"exits": {"worker-1": 1}}, "no worker exits"),
    ],
)
def test_one_flaw_fails_one_check(change, failed):
    assert list(checks.violations(replace(SOUND, **change))) == [failed]


def test_stale_copy_just_after_a_thaw_is_reported_apart():
    evidence = replace(SOUND, events=[*RECOVERED, event("tick", 1, 10.25)])
    assert checks.violations(evidence) == {}
    assert evidence.overlap.after_thaw == {"a": 0.25}


@pytest.mark.parametrize(
    ("trial", "result"),
    [
        (Trial(seconds=0.9), "met"),
        (Trial(seconds=1.1), "SHORT"),
        (Trial(seconds=0.9, problems=["it restarted"]), "SHORT"),
    ],
)
def test_worst_round_decides_whether_a_target_is_met(trial, result):
    row = Row(replace(SCENARIOS[0], target=1), [Trial(seconds=0.1), Trial(seconds=0.1), trial])
    assert result in list(report.named_faults([row]))[2]


def test_seed_fixes_the_timetable():
    def plan(seed):
        return faults.plan(200, soak.WORKERS, Setup(), random.Random(seed))

    assert plan(1) == plan(1) != plan(2)
    assert sum(map(len, plan(1)[0])) == 200


def test_sabotage_refuses_a_fence_that_has_changed(monkeypatch):
    monkeypatch.setattr(heartbeat, "_RENEW", "SELECT")
    with pytest.raises(sabotage.OutOfDate, match="_RENEW"):
        sabotage.remove_fence()


def test_sabotage_refuses_a_self_stop_that_has_changed(monkeypatch):
    monkeypatch.setattr(lease.Lease, "renew", lambda self: None)
    with pytest.raises(sabotage.OutOfDate, match="PAUSE_AFTER"):
        sabotage.remove_self_stop()
