import pytest

from django_pgjobs.exceptions import JobCrashed
from django_pgjobs.testing import run_jobs
from tests.support.app.models import Entry
from tests.support.jobs import history_of
from tests.testing import tasks

pytestmark = pytest.mark.usefixtures("seen")


def written(key):
    return sorted(Entry.objects.filter(key=key).values_list("step", flat=True))


@pytest.mark.parametrize(("careful", "steps"), [(True, [0, 1, 2, 3]), (False, [0, 1, 2, 2, 3])])
def test_crash_shows_whether_a_step_repeats(seen, careful, steps):
    tasks.steps.enqueue(4, careful=careful)
    [result] = run_jobs(crash_at_checkpoint=3)
    assert (result.status, history_of(result)) == ("SUCCESSFUL", [("crash", False)])
    assert seen == [None, 2]
    assert written("step") == steps
    assert written("finally") == [2]


def test_each_job_crashes_once(seen):
    tasks.steps.enqueue(2, careful=True)
    tasks.async_steps.enqueue(2)
    tasks.say.enqueue("no checkpoint")
    assert [result.attempts for result in run_jobs(crash_at_checkpoint=1)] == [2, 2, 1]


def test_crash_fails_an_at_most_once_job():
    result = tasks.steps.using(max_attempts=1).enqueue(2, careful=True)
    with pytest.raises(JobCrashed):
        run_jobs(crash_at_checkpoint=2)
    result.refresh()
    assert (result.status, written("step")) == ("FAILED", [0])


def test_twice_repeats_all_but_at_most_once_jobs(seen):
    tasks.say.enqueue("plain")
    tasks.say.using(ordered=True).enqueue("limited")
    tasks.say.using(max_attempts=1).enqueue("once")
    assert {result.status for result in run_jobs(twice=True)} == {"SUCCESSFUL"}
    assert seen == ["plain", "plain", "limited", "limited", "once"]


def test_twice_commits_an_atomic_job_once(seen):
    tasks.writes_atomically.enqueue()
    [result] = run_jobs(twice=True)
    assert (seen, Entry.objects.count()) == (["start", "start", "committed"], 1)
    assert history_of(result) == [("lost", False)]


def test_twice_shows_an_error_of_the_second_run():
    tasks.collides.enqueue("single")
    with pytest.raises(Exception, match="duplicate key") as caught:
        run_jobs(twice=True)
    assert "In attempt 2 of job" in caught.value.__notes__[0]


@pytest.mark.parametrize("options", [{}, {"ordered": True}])
def test_job_that_suffers_both_still_ends(seen, options):
    tasks.steps.using(**options).enqueue(2, careful=True)
    [result] = run_jobs(crash_at_checkpoint=2, twice=True)
    assert (result.status, seen) == ("SUCCESSFUL", [None, 1, 2])


def test_fault_that_never_struck_fails_the_test():
    tasks.steps.enqueue(2, careful=True)
    with pytest.raises(AssertionError, match="No job reached checkpoint 3"):
        run_jobs(crash_at_checkpoint=3)
    with pytest.raises(AssertionError, match="No job ran twice"):
        run_jobs(twice=True)
