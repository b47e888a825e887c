import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_pgjobs.states import Budget, Ending, Reason, default_backoff, judge

FRESH = Budget(max_attempts=3, max_crashes=2, backoff=10)
ATTEMPT_REASONS = sorted(set(Reason) - {Reason.EXPIRED, Reason.UNKNOWN_TASK})
endings = st.builds(
    Ending, reason=st.sampled_from(ATTEMPT_REASONS), message=st.just(""), alone=st.booleans()
)


@pytest.mark.parametrize(
    ("spent", "reason", "details", "expected"),
    [
        ({}, "error", {}, ("scheduled", True, 10)),
        ({}, "error", {"delay": 3}, ("scheduled", True, 3)),
        ({}, "error", {"delay": 0}, ("ready", True, 0)),
        ({}, "error", {"final": True}, ("failed", True, 0)),
        ({"failures": 2}, "error", {}, ("failed", True, 0)),
        ({}, "timeout", {}, ("scheduled", True, 10)),
        ({}, "stall", {}, ("scheduled", True, 10)),
        ({}, "crash", {}, ("ready", False, 0)),
        ({}, "crash", {"alone": True}, ("ready", True, 0)),
        ({"losses": 1}, "crash", {"alone": True}, ("scheduled", True, 10)),
        ({"losses": 1, "crashes": 1}, "crash", {"alone": True}, ("failed", True, 0)),
        ({"losses": 2}, "crash", {}, ("scheduled", True, 10)),
        ({}, "lost", {"alone": True}, ("ready", False, 0)),
        ({"failures": 2}, "lost", {}, ("ready", False, 0)),
        ({"failures": 2}, "lost", {"alone": True}, ("failed", True, 0)),
        ({"losses": 2}, "lost", {}, ("scheduled", True, 10)),
        ({"failures": 2, "losses": 2}, "shutdown", {}, ("ready", False, 0)),
        ({"failures": 2, "losses": 2}, "interrupted", {}, ("ready", False, 0)),
        ({}, "cancelled", {}, ("cancelled", False, 0)),
    ],
)
def test_verdict(spent, reason, details, expected):
    verdict = judge(FRESH._replace(**spent), Ending(reason=Reason(reason), message="", **details))
    assert (verdict.status, verdict.charged, verdict.delay) == expected


@given(endings)
def test_single_attempt_never_runs_again(ending):
    assert judge(FRESH._replace(max_attempts=1), ending).status in ("failed", "cancelled")


@given(st.lists(endings, min_size=12))
def test_no_run_of_endings_overspends_or_dies_for_ever(history):
    budget = FRESH
    for ending in history:
        verdict = judge(budget, ending)
        budget = verdict.budget
        assert budget.failures <= 3
        assert budget.crashes <= 2
        assert budget.losses <= 4
        if verdict.status in ("failed", "cancelled"):
            break


@pytest.mark.parametrize(("attempt", "most"), [(1, 2), (2, 4), (5, 32), (12, 3600), (10_000, 3600)])
def test_default_backoff_doubles_with_jitter_up_to_an_hour(attempt, most):
    delays = {default_backoff(attempt) for _ in range(50)}
    assert len(delays) > 1
    assert most / 2 <= min(delays) <= max(delays) <= most
