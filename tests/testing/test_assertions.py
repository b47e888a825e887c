from datetime import date
from unittest.mock import ANY

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_pgjobs import enqueue_many
from django_pgjobs.testing import assert_enqueued, assert_not_enqueued, enqueued, run_jobs
from tests.testing.tasks import aware, plain, say, shaped

pytestmark = pytest.mark.django_db


def failure_of(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **kwargs)
    return str(caught.value).replace("tests.testing.tasks.", "")


def test_arguments_match_however_they_were_passed():
    day = date(2030, 1, 2)
    by_position, by_name = shaped.enqueue(day, [1, 2]).id, shaped.enqueue(first=day).id
    wide = shaped.enqueue({"pair": (3, 4)}, 5, 6, 7, flag=True, task="x", rest=8).id

    def ids(*args, **kwargs):
        return [result.id for result in enqueued(shaped, *args, **kwargs)]

    assert ids() == ids(ANY) == [by_position, by_name, wide]
    assert ids(day) == ids(first=day) == ids(flag=False) == [by_position, by_name]
    assert ids(day, (1, 2)) == ids(second=[1, 2]) == [by_position, by_name]
    assert ids({"pair": (3, 4)}) == ids({"pair": ANY}) == ids(ANY, 5, 6, 7) == [wide]
    assert ids(task="x") == ids(rest=8) == [wide]
    assert ids("2030-01-02") == ids(ANY, 5, 6) == ids(task="y") == ids(absent=ANY) == []
    assert assert_enqueued(shaped, day).id == by_name


def test_context_is_no_argument_and_jobs_that_ran_count():
    aware.enqueue("word")
    run_jobs()
    assert assert_enqueued(aware, "word").status == "SUCCESSFUL"


@pytest.mark.parametrize("task", [say, plain], ids=["ours", "plain"])
def test_queue_and_priority_are_compared(task, settings):
    settings.TASKS = {"default": {"BACKEND": "django_pgjobs.backend.PostgresBackend"}}
    task.using(queue_name="mail", priority=3).enqueue("a")
    assert_enqueued(task, "a")
    assert_enqueued(task.using(queue_name="mail", priority=3), "a")
    assert_not_enqueued(task.using(queue_name="other"))
    assert_not_enqueued(task.using(priority=4))


def test_failures_list_what_was_enqueued():
    assert failure_of(assert_enqueued, say) == "say was not enqueued. No job was."
    shaped.enqueue(1, flag=True)
    say.using(run_after=60, queue_name="mail").enqueue("a")
    assert failure_of(assert_enqueued, say.using(priority=1), word="b").splitlines() == [
        "say.using(priority=1)(word='b') was not enqueued. These were:",
        "  say('a'): scheduled, queue_name='mail', priority=0",
        "  shaped(1, flag=True): ready, queue_name='default', priority=0",
    ]
    assert failure_of(assert_not_enqueued, shaped, 1).splitlines() == [
        "shaped(1) was enqueued:",
        "  shaped(1, flag=True): ready, queue_name='default', priority=0",
    ]


def test_long_list_is_cut():
    enqueue_many(say.prepare("x" * 10_000) for _ in range(25))
    message = failure_of(assert_not_enqueued, say)
    assert message.endswith("and 5 more")
    assert len(message) < 6000


def test_question_that_no_job_could_match_is_refused(settings):
    with pytest.raises(TypeError, match="unexpected keyword argument 'wrod'"):
        assert_not_enqueued(say, wrod="a")
    with pytest.raises(TypeError, match="Expected a task"):
        assert_not_enqueued(say.name)
    with pytest.raises(TypeError, match="Drop run_after"):
        assert_not_enqueued(say.using(run_after=60))
    settings.TASKS = {"default": {"BACKEND": "django_pgjobs.backend.InlineBackend"}}
    with pytest.raises(ImproperlyConfigured, match="InlineBackend, which stores no job"):
        assert_not_enqueued(say)
