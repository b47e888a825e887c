import pytest
from django.core.management import call_command
from django.db import IntegrityError
from django.utils import timezone

from django_pgjobs.models import Attempt, Job, Worker
from tests.support.app import tasks
from tests.support.jobs import job_of
from tests.support.store import WORKER

pytestmark = pytest.mark.django_db
NOW = timezone.now()
CLAIM = {"token": 1, "worker_id": "w", "locked_at": NOW, "heartbeat": NOW}
RUNNING = {"status": "running", "heartbeat_interval": 1, "lease": 10, **CLAIM}


def test_no_migration_is_missing(capsys):
    call_command("makemigrations", "django_pgjobs", check=True, dry_run=True)
    assert "No changes" in capsys.readouterr().out


def test_complete_claim_is_accepted():
    tasks.echo.enqueue()
    assert Job.objects.update(**RUNNING) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"status": "sleeping"},
        {"status": "scheduled"},
        {"finished_at": NOW},
        {"token": 1},
        {"locked_at": NOW},
        {"heartbeat": NOW},
        *({"status": status} for status in ("succeeded", "failed", "cancelled")),
        {"status": "failed", "finished_at": NOW, "locked_at": NOW},
        RUNNING | {"finished_at": NOW},
        *(RUNNING | {column: None} for column in RUNNING if column != "status"),
    ],
)
def test_status_must_agree_with_the_other_columns(changes):
    tasks.echo.enqueue()
    with pytest.raises(IntegrityError, match="pgjobs_job_status"):
        Job.objects.update(**changes)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("priority", 101),
        ("priority", -101),
        ("max_attempts", 0),
        ("max_crashes", 0),
        ("attempts", -1),
        ("failures", -1),
    ],
)
def test_numbers_must_be_in_range(column, value):
    tasks.echo.enqueue()
    with pytest.raises(IntegrityError, match="pgjobs_job_numbers"):
        Job.objects.update(**{column: value})


@pytest.mark.parametrize(
    ("changes", "constraint"),
    [({}, "pgjobs_attempt_once"), ({"number": 2, "reason": "whim"}, "pgjobs_attempt_reason")],
)
def test_attempt_has_its_own_number_and_a_known_reason(changes, constraint):
    values = {"job": job_of(tasks.echo.enqueue()), "number": 1, "reason": "error"}
    values |= {"started_at": NOW, "ended_at": NOW, "charged": True}
    Attempt.objects.create(**values)
    with pytest.raises(IntegrityError, match=constraint):
        Attempt.objects.create(**values | changes)


@pytest.mark.parametrize("changes", [{"heartbeat_interval": 0}, {"lease": 1}])
def test_workers_lease_must_outlast_its_interval(changes):
    with pytest.raises(IntegrityError, match="pgjobs_worker_lease"):
        Worker.objects.create(**WORKER._asdict() | changes)
