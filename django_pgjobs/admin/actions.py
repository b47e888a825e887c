"""The ways to change jobs from the admin, and who may use them."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from django_pgjobs.admin import changes, paging
from django_pgjobs.admin.base import ReadOnlyAdmin
from django_pgjobs.models import Job
from django_pgjobs.states import FINISHED, Status
from django_pgjobs.store.db import DjangoDatabase

LISTED_BEFORE_DELETING = 20


class JobActions(ReadOnlyAdmin):
    actions = ["requeue", "cancel", "delete_selected"]

    def has_requeue_permission(self, request: HttpRequest) -> bool:
        return _may(request, "change") or _may(request, "requeue")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return _may(request, "change") or _may(request, "cancel")

    def has_delete_permission(self, request: HttpRequest, obj: Job | None = None) -> bool:
        return (obj is None or obj.status in FINISHED) and _may(request, "delete")

    @admin.action(description=_("Requeue selected jobs"), permissions=["requeue"])
    def requeue(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        changes.make(changes.REQUEUE, request, queryset)

    @admin.action(description=_("Cancel selected jobs"), permissions=["cancel"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        changes.make(changes.CANCEL, request, queryset)

    @admin.action(description=_("Delete selected jobs"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[Job]) -> HttpResponse | None:
        """Replace Django's action, which loads every job and attempt, and takes no lock."""
        if request.POST.get("post"):
            changes.make(changes.DELETE, request, queryset)
            return None
        finished = queryset.filter(status__in=FINISHED)
        count = paging.count_or_estimate(finished)
        context = self.admin_site.each_context(request) | {
            "title": _("Delete finished jobs"),
            "opts": self.opts,
            "media": self.media,
            "count": count,
            "is_estimate": count > paging.EXACT_UP_TO,
            "jobs": finished[:LISTED_BEFORE_DELETING],
            "selected": request.POST.getlist(ACTION_CHECKBOX_NAME),
            "select_across": request.POST.get("select_across", "0"),
        }
        request.current_app = self.admin_site.name
        return TemplateResponse(request, "admin/django_pgjobs/job/delete_finished.html", context)

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        # Attempts and checkpoints are part of a job: they need no listing and no permission.
        return (
            [str(job) for job in objs],
            {str(self.opts.verbose_name_plural): len(objs)},
            set(),
            [],
        )

    def delete_model(self, request: HttpRequest, obj: Job) -> None:
        db = DjangoDatabase()
        with transaction.atomic(using=db.connection.alias):
            if not changes.delete_finished(db, [obj.pk]):
                # It was requeued after the view checked. This also rolls back the log entry.
                raise PermissionDenied

    def buttons(self, request: HttpRequest, job: Job) -> list[dict[str, Any]]:
        """Return the buttons that would change this job, of those that the user may press."""
        labels = {}
        if self.has_requeue_permission(request):
            if job.status == Status.SCHEDULED:
                labels["requeue"] = _("Requeue to run now")
            elif job.status in (Status.FAILED, Status.CANCELLED):
                labels["requeue"] = _("Requeue")
        is_cancellable = job.status not in FINISHED and not job.cancel_requested
        if is_cancellable and self.has_cancel_permission(request):
            labels["cancel"] = _("Cancel job")
        return [
            {"label": label, "url": self._keeping_filters(request, f"job_{name}", job.pk)}
            for name, label in labels.items()
        ]

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.button_view))
        ours = [
            path(f"<int:pk>/{name}/", view, {"action": name}, name=f"django_pgjobs_job_{name}")
            for name in ("requeue", "cancel")
        ]
        return ours + super().get_urls()

    def button_view(self, request: HttpRequest, pk: int, action: str) -> HttpResponse:
        is_allowed = getattr(self, f"has_{action}_permission")(request)
        if not is_allowed or not self.has_view_permission(request):
            raise PermissionDenied
        getattr(self, action)(request, self.get_queryset(request).filter(pk=pk))
        # If the job is gone, its page says so.
        return HttpResponseRedirect(self._keeping_filters(request, "job_change", pk))

    def _keeping_filters(self, request: HttpRequest, page: str, pk: int) -> str:
        context: Any = {"opts": self.opts, "preserved_filters": self.get_preserved_filters(request)}
        return add_preserved_filters(context, self.url(page, pk))


def _may(request: HttpRequest, verb: str) -> bool:
    return request.user.has_perm(f"django_pgjobs.{verb}_job")
