"""Narrow the list of jobs, without reading the whole table to offer the choices."""

import re
from collections import Counter
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_pgjobs.models import Job
from django_pgjobs.states import FINISHED, SUSPECT_AFTER, Status

SAMPLE = 2_000
MAX_CHOICES = 50

_ID = re.compile(r"#?([0-9]{1,19})(?:-([0-9a-f]+))?")


def has_status(status: str) -> Q:
    """Match a status. The redundant conditions let PostgreSQL use the partial indexes."""
    if status in FINISHED:
        return Q(status=status, finished_at__isnull=False)
    if status == Status.READY:
        return Q(status=status) & (Q(losses__lt=SUSPECT_AFTER) | Q(losses__gte=SUSPECT_AFTER))
    return Q(status=status)


def matches(term: str) -> Q:
    """Match a job's id, a result's id, or part of a task's name."""
    if found := _ID.fullmatch(term):
        job_id, secret = found.groups()
        return Q(pk=job_id, secret=secret) if secret else Q(pk=job_id)
    return Q(task_name__icontains=term)


class StatusFilter(admin.SimpleListFilter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(Status.choices)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        status = self.value()
        return queryset.filter(has_status(status)) if status else queryset


class _NameFilter(admin.SimpleListFilter):
    """Offers the names among the newest jobs and the latest failures, and accepts any."""

    parameter_name: str

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        rows = model_admin.get_queryset(request).values_list(self.parameter_name, flat=True)
        newest = rows.order_by("-pk")[:SAMPLE]
        failed = rows.filter(has_status(Status.FAILED)).order_by("-finished_at")[:SAMPLE]
        names = {name for name, _ in Counter([*newest, *failed]).most_common(MAX_CHOICES)}
        if chosen := self.value():
            names.add(chosen)
        return [(name, name) for name in sorted(names)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Job]) -> QuerySet[Job]:
        name = self.value()
        return queryset.filter(**{self.parameter_name: name}) if name else queryset


class QueueFilter(_NameFilter):
    title = _("queue")
    parameter_name = "queue_name"


class TaskFilter(_NameFilter):
    title = _("task")
    parameter_name = "task_name"
