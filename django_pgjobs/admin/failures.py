"""Jobs that failed, or wait to be retried, grouped by task and exception."""

from dataclasses import dataclass
from datetime import datetime

from django_pgjobs.admin import display, documents, filters, routes, scans
from django_pgjobs.models import Job
from django_pgjobs.states import Reason

SAMPLE = 5_000
SHOWN_GROUPS = 15


@dataclass(kw_only=True)
class Group:
    status: str
    task_name: str
    reason: str
    exception: str
    # The job that failed last or is due first, that time, and its message.
    example: int
    when: datetime
    message: str = ""
    count: int = 0

    @property
    def cause(self) -> str:
        if self.reason == Reason.ERROR and self.exception:
            return display.exception_name(self.exception)
        return str(Reason(self.reason).label)

    @property
    def query(self) -> dict[str, str]:
        """The filters that list its jobs."""
        names = ("status", "task_name", "reason", "exception")
        return {name: getattr(self, name) for name in names if getattr(self, name)}


@dataclass
class Groups:
    # The largest first.
    shown: list[Group]
    hidden: int
    # Whether jobs beyond the sample may belong to these groups, or to others.
    capped: bool


def group(status: str) -> Groups:
    """Group the latest failed jobs, or the scheduled jobs that are due first."""
    (route,) = routes.with_status(status)
    jobs = Job.objects.filter(route.condition).order_by(route.order[0])
    columns = ("pk", route.columns[0], "task_name", "reason", filters.last_exception())
    with scans.by_index(jobs.db):
        rows = list(jobs.values_list(*columns)[: SAMPLE + 1])
    groups: dict[tuple[str, ...], Group] = {}
    for pk, when, task_name, reason, exception in rows[:SAMPLE]:
        if not reason:
            continue
        if (key := (task_name, reason, exception)) not in groups:
            groups[key] = Group(
                status=status,
                task_name=task_name,
                reason=reason,
                exception=exception,
                example=pk,
                when=when,
            )
        groups[key].count += 1
    shown = sorted(groups.values(), key=lambda each: -each.count)[:SHOWN_GROUPS]
    _add_messages({each.example: each for each in shown})
    return Groups(shown, len(groups) - len(shown), capped=len(rows) > SAMPLE)


def _add_messages(by_example: dict[int, Group]) -> None:
    values = documents.load(by_example)
    for pk, message in Job.objects.filter(pk__in=by_example).values_list("pk", "message"):
        by_example[pk].message = values[pk].mask(message)
