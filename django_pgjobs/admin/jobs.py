"""The list of jobs and a job's page. Neither looks up the task or decodes a value."""

from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Exists, Func, IntegerField, OuterRef, QuerySet, TextField
from django.db.models.functions import Cast, Left
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from django_pgjobs.admin import display, filters, paging
from django_pgjobs.admin.actions import JobActions
from django_pgjobs.models import Attempt, Job, Worker
from django_pgjobs.states import Status

SHOWN_CHARACTERS = 10_000
ATTEMPTS_PER_PAGE = 20

# The values that can be large, by the name of the field that shows each.
_DOCUMENTS = {
    "arguments": "arguments_json",
    "result": "result_json",
    "last_checkpoint": "checkpoint__state_json",
    "stored_meta": "meta_json",
}
# Sections, their lines, and the fields on each line.
_SECTIONS = {
    None: [
        ["state", "reason", "progress_bar"],
        ["message"],
        ["task_name", "queue_name", "priority"],
        ["worker_link", "locked", "last_heartbeat"],
        ["enqueued", "due", "expires"],
        ["attempted", "finished"],
        ["attempts", "attempts_spent", "crashes_charged"],
        ["time_limit", "stall_limit"],
        ["full_result_id"],
    ],
    _("Values"): [[name] for name in _DOCUMENTS],
}


class JobAdmin(JobActions):
    list_display = [
        "number",
        "task",
        "state",
        "queue_name",
        "last_heartbeat",
        "locked",
        "worker_link",
        "attempts",
        "enqueued",
    ]
    list_display_links = ["number", "task"]
    list_filter = [filters.StatusFilter, filters.QueueFilter, filters.TaskFilter]
    allowed_lookups = ("status", "status__exact", "queue_name", "task_name", "worker_id", "id__lt")
    ordering = ["-id"]
    sortable_by = ["number", "locked", "last_heartbeat"]
    paginator = paging.EstimatingPaginator
    search_fields = ["task_name"]
    search_help_text = _("A job's ID, a result's ID, or part of a task's name.")
    readonly_fields = [name for lines in _SECTIONS.values() for line in lines for name in line]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Not a join: a job outlives its worker's row.
        has_worker = Exists(Worker.objects.filter(pk=OuterRef("worker_id")))
        jobs: QuerySet[Any] = super().get_queryset(request).annotate(has_worker=has_worker)
        return jobs.defer("arguments_json", "meta_json", "result_json", "on_failure_json")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[paging.JobList]:
        return paging.JobList

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        term = search_term.strip()
        return queryset.filter(filters.matches(term)) if term else queryset, False

    def get_object(
        self, request: HttpRequest, object_id: str, from_field: str | None = None
    ) -> Any:
        if job := super().get_object(request, object_id, from_field):
            job.documents = _documents_of(job)
        return job

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """Leave out the fields that are empty for this job."""

        def has_value(name: str) -> bool:
            value = getattr(self, name)(obj) if hasattr(self, name) else getattr(obj, name)
            return value not in (None, "")

        fieldsets = []
        for title, lines in _SECTIONS.items():
            shown = [[name for name in line if obj is None or has_value(name)] for line in lines]
            fieldsets.append((title, {"fields": [line for line in shown if line]}))
        return fieldsets

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        job = context["original"]
        history = Paginator(Attempt.objects.filter(job=job).order_by("-number"), ATTEMPTS_PER_PAGE)
        page = history.get_page(request.GET.get("attempts"))
        context |= {
            "buttons": self.buttons(request, job),
            "attempts_page": page,
            "attempts": [(each, each.signal and display.signal_name(each.signal)) for each in page],
        }
        return super().render_change_form(request, context, *args, **kwargs)

    enqueued = display.time_column(Job, "enqueued_at")
    due = display.time_column(Job, "run_after")
    expires = display.time_column(Job, "expires_at")
    attempted = display.time_column(Job, "attempted_at")
    locked = display.time_column(Job, "locked_at")
    finished = display.time_column(Job, "finished_at")

    @admin.display(description=_("ID"), ordering="id")
    def number(self, job: Job) -> str:
        return str(job.pk)

    @admin.display(description=_("task"))
    def task(self, job: Job) -> str:
        if job.status == Status.RUNNING:
            detail = display.progress(job.progress_json)
        else:
            detail = job.get_reason_display() if job.reason != job.status else None
        if not detail:
            return job.task_name
        return format_html('{}<span class="pgjobs-detail">{}</span>', job.task_name, detail)

    @admin.display(description=_("status"))
    def state(self, job: Job) -> str:
        if job.status == Status.RUNNING and job.cancel_requested:
            return display.badge("stopping", _("Cancelling"))
        return display.badge(job.status, job.get_status_display())

    @admin.display(description=_("heartbeat"), ordering="heartbeat")
    def last_heartbeat(self, job: Any) -> str | None:
        return display.heartbeat(job.heartbeat_age, job.lease)

    @admin.display(description=_("worker"))
    def worker_link(self, job: Any) -> str | None:
        worker_id: str | None = job.worker_id
        if job.has_worker:
            return display.link(self.url("worker_change", worker_id), worker_id)
        if job.status == Status.RUNNING:
            return format_html("{} {}", worker_id, display.badge("overdue", _("Gone")))
        return worker_id

    @admin.display(description=_("progress"))
    def progress_bar(self, job: Job) -> str | None:
        return display.progress(job.progress_json)

    @admin.display(description=_("result ID"))
    def full_result_id(self, job: Job) -> str:
        return format_html("<code>{}</code>", job.result_id)

    @admin.display(description=_("attempts spent"))
    def attempts_spent(self, job: Job) -> str:
        return f"{job.failures} / {job.max_attempts}"

    @admin.display(description=_("crashes charged"))
    def crashes_charged(self, job: Job) -> str:
        return f"{job.crashes} / {job.max_crashes}"

    @admin.display(description=_("timeout"))
    def time_limit(self, job: Job) -> str | None:
        return display.duration(job.timeout)

    @admin.display(description=_("stall timeout"))
    def stall_limit(self, job: Job) -> str | None:
        return display.duration(job.stall_timeout)

    @admin.display(description=_("arguments"))
    def arguments(self, job: Any) -> Any:
        return job.documents["arguments"]

    @admin.display(description=_("result"))
    def result(self, job: Any) -> Any:
        return job.documents["result"]

    @admin.display(description=_("checkpoint"))
    def last_checkpoint(self, job: Any) -> Any:
        return job.documents["last_checkpoint"]

    @admin.display(description=_("meta"))
    def stored_meta(self, job: Any) -> Any:
        return job.documents["stored_meta"]


def _documents_of(job: Job) -> dict[str, str | None]:
    """Return each large value as HTML, cut short before it leaves the database."""
    columns: dict[str, Any] = {}
    for name, column in _DOCUMENTS.items():
        text = Cast(column, TextField())
        columns[name] = Left(text, SHOWN_CHARACTERS, output_field=TextField())
        columns[f"{name}_size"] = Func(text, function="octet_length", output_field=IntegerField())
    row: Any = Job.objects.filter(pk=job.pk).values(**columns).first() or {}
    return {
        name: display.stored_json(row.get(name), row.get(f"{name}_size")) for name in _DOCUMENTS
    }
