import sys

import pytest

from chaos import faults, report, soak
from chaos.arena import Setup
from tests.support.processes import FAST, INTERVAL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(without=None, **sizes):
    setup = Setup(interval=INTERVAL, missed=FAST["MISSED_HEARTBEATS"], without=without)
    outcome = soak.run(seed=1, setup=setup, **sizes)
    print(*report.soak(outcome), sep="\n")
    return outcome


def test_promises_hold_through_every_kind_of_fault():
    outcome = run(jobs=2000, fault_count=30)

    assert outcome.violations == {}
    assert set(outcome.faults) == {kind.name for kind in faults.KINDS}
    # One is the scripted takeover.
    assert outcome.attempts["lost"] > 1


def test_checks_fail_without_the_fence():
    outcome = run("fence", jobs=0, fault_count=0)
    assert set(outcome.violations) == {"no two copies at once", "each write exactly once"}


def test_checks_fail_without_the_self_stop():
    outcome = run("self-stop", jobs=0, fault_count=0)
    assert set(outcome.violations) == {"no two copies at once"}
