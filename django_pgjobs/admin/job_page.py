"""What a job's page shows: its timeline, its values, and the jobs that it is tied to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from django.core.paginator import Page, Paginator
from django.db.models import Case, QuerySet, When
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_pgjobs.admin import display, documents
from django_pgjobs.models import Attempt, Dependency, Job, JobBatch
from django_pgjobs.states import Status

if TYPE_CHECKING:
    from django_pgjobs.admin.jobs import JobAdmin

PER_PAGE = 20


def context(admin: "JobAdmin", request: HttpRequest, job: Job) -> dict[str, Any]:
    values = documents.load([job.pk])[job.pk]

    def page_of(rows: QuerySet[Any], name: str) -> Page[Any]:
        return Paginator(rows, PER_PAGE).get_page(request.GET.get(name))

    history = page_of(Attempt.objects.filter(job=job).order_by("-number"), "attempts")
    attempts = [_attempt(attempt, values) for attempt in reversed(history)]
    unmet_first = Case(When(state=Dependency.State.MET, then=1), default=0)
    parents = Dependency.objects.filter(job=job).order_by(unmet_first, "pk")
    children = Dependency.objects.filter(parent=job).order_by("pk")
    dependencies = page_of(parents.values_list("parent_id", flat=True), "dependencies")
    dependents = page_of(children.values_list("job_id", flat=True), "dependents")
    began = job.locked_at or job.attempted_at
    is_explained = attempts and attempts[-1]["message"] == values.mask(job.message)
    return {
        "title": str(job),
        "subtitle": None,
        "job": job,
        "status": display.status(job),
        "values": values,
        "history": history,
        "attempts": attempts,
        "message": "" if is_explained else values.mask(job.message),
        "waiting_for": [values.mask(sentence) for sentence in job.waiting_for],
        "progress": display.progress(job.progress_json, values.mask),
        "worker": admin.worker_link(job),
        "heartbeat": admin.last_heartbeat(job),
        "took": began
        and job.finished_at
        and display.span((job.finished_at - began).total_seconds()),
        "details": [(label, value) for label, value in _details(admin, job) if value is not None],
        "limits": list(_limits(admin, job, values)),
        "dependencies": dependencies,
        "dependents": dependents,
        "dependency_rows": _related(admin, dependencies),
        "dependent_rows": _related(admin, dependents),
    }


def _attempt(attempt: Attempt, values: documents.Documents) -> dict[str, Any]:
    return {
        "row": attempt,
        "exception": display.exception_name(attempt.exception),
        "message": values.mask(attempt.message),
        "traceback": values.mask(attempt.traceback),
        "signal": attempt.signal and display.signal_name(attempt.signal),
        "took": display.span((attempt.ended_at - attempt.started_at).total_seconds()),
    }


def _details(admin: "JobAdmin", job: Job) -> Iterator[tuple[str, object]]:
    def listed(**query: str) -> str:
        return display.link(admin.url("job_changelist", **query), *query.values())

    def seconds(value: float | None) -> str | None:
        return None if value is None else _("%s s") % f"{value:g}"

    yield _("Task"), listed(task_name=job.task_name)
    yield _("Queue"), listed(queue_name=job.queue_name)
    yield _("Priority"), job.priority
    if job.batch_id:
        batch = JobBatch.objects.only("description").filter(pk=job.batch_id).first()
        url = admin.url("jobbatch_change", job.batch_id) if batch else ""
        yield _("Batch"), display.link(url, batch or job.batch_id)
    yield _("Attempts spent"), f"{job.failures} / {job.max_attempts}"
    yield _("Crashes charged"), f"{job.crashes} / {job.max_crashes}"
    yield _("Timeout"), seconds(job.timeout)
    yield _("Stall timeout"), seconds(job.stall_timeout)
    yield _("Expires at"), job.expires_at and display.moment(job.expires_at)
    if job.status == Status.SCHEDULED and job.debounce_until:
        yield _("Pushed back until at most"), display.moment(job.debounce_until)
    yield _("Result ID"), format_html("<code>{}</code>", job.result_id)


def _limits(admin: "JobAdmin", job: Job, values: documents.Documents) -> Iterator[tuple[str, str]]:
    for name, key, rule in display.limits(job):
        shown = values.mask(key)
        holders = admin.url("job_changelist", status=Status.RUNNING, q=key) if shown == key else ""
        yield name, display.detailed(display.link(holders, shown), rule)


def _related(admin: "JobAdmin", ids: Page[Any]) -> list[tuple[str, str]]:
    """Return a link and a status for each job."""
    jobs = Job.objects.only("task_name", "status", "cancel_requested").in_bulk(
        list(filter(None, ids))
    )
    return [
        (display.link(admin.url("job_change", pk), jobs[pk]), display.status(jobs[pk]))
        if pk in jobs
        else (f"#{pk}" if pk else _("A job that succeeded"), display.badge("gone", _("Deleted")))
        for pk in ids
    ]
