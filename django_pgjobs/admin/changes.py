"""Requeue, cancel and delete on a user's behalf: in batches, logged, and accounted for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy, ngettext_lazy

from django_pgjobs.models import Job
from django_pgjobs.states import FINISHED, Status
from django_pgjobs.store import control
from django_pgjobs.store.db import DjangoDatabase

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

BATCH = 1_000


@dataclass(frozen=True, kw_only=True)
class Change:
    # Takes ids, and returns those that it changed.
    apply: Callable[[DjangoDatabase, list[int]], list[int]]
    log_flag: int
    log_message: str
    done: "StrOrPromise"
    rule: "StrOrPromise"


def delete_finished(db: DjangoDatabase, ids: list[int]) -> list[int]:
    """Delete the finished jobs among these, with their history, inside a transaction."""
    jobs = Job.objects.using(db.connection.alias)
    # The lock waits for a requeue in progress, and keeps out a later one.
    locked = jobs.filter(pk__in=ids, status__in=FINISHED).order_by("pk").select_for_update()
    finished = list(locked.values_list("pk", flat=True))
    jobs.filter(pk__in=finished).only("pk").delete()
    return finished


REQUEUE = Change(
    apply=control.requeue,
    log_flag=CHANGE,
    log_message="Requeued.",
    done=ngettext_lazy("Requeued %d job.", "Requeued %d jobs."),
    rule=gettext_lazy("Only failed, cancelled and scheduled jobs can be requeued."),
)
CANCEL = Change(
    apply=control.cancel,
    log_flag=CHANGE,
    log_message="Cancelled.",
    done=ngettext_lazy(
        "Cancelled %d job. If it is running, its worker will now stop it.",
        "Cancelled %d jobs. If any are running, their workers will now stop them.",
    ),
    rule=gettext_lazy("A job that has finished or is already being cancelled cannot be cancelled."),
)
DELETE = Change(
    apply=delete_finished,
    log_flag=DELETION,
    log_message="",
    done=ngettext_lazy("Deleted %d job.", "Deleted %d jobs."),
    rule=gettext_lazy("Only finished jobs can be deleted."),
)
_SKIPPED = ngettext_lazy(
    "Skipped %(count)d job (%(statuses)s).", "Skipped %(count)d jobs (%(statuses)s).", "count"
)


def make(change: Change, request: HttpRequest, jobs: QuerySet[Any]) -> None:
    """Apply a change, log it for the jobs that it changed, and tell the user about the rest."""
    db = DjangoDatabase(jobs.db)
    total = 0
    skipped = Counter[str]()
    for names in _batches(jobs):
        with transaction.atomic(using=jobs.db):
            changed = change.apply(db, list(names))
            logged: Any = [Job(pk=pk, task_name=names[pk]) for pk in changed]
            user_id: Any = request.user.pk
            LogEntry.objects.log_actions(user_id, logged, change.log_flag, change.log_message)
        total += len(changed)
        skipped += _statuses(jobs.db, names.keys() - changed)
    if total:
        messages.success(request, change.done % total)
    if skipped:
        statuses = ", ".join(f"{status}: {count}" for status, count in skipped.most_common())
        summary = _SKIPPED % {"count": skipped.total(), "statuses": statuses}
        messages.warning(request, f"{summary} {change.rule}")


def _batches(jobs: QuerySet[Any]) -> Iterator[dict[int, str]]:
    """
    Yield task names by id. Going from new to old leaves out jobs enqueued meanwhile,
    such as the on_failure handlers of those just cancelled.
    """
    rows = rest = jobs.order_by("-pk").values_list("pk", "task_name")
    while names := dict(rest[:BATCH]):
        yield names
        rest = rows.filter(pk__lt=min(names))


def _statuses(alias: str, ids: set[int]) -> Counter[str]:
    found = dict(Job.objects.using(alias).filter(pk__in=ids).values_list("pk", "status"))
    return Counter(
        str(Status(found[pk]).label).lower() if pk in found else gettext("deleted") for pk in ids
    )
