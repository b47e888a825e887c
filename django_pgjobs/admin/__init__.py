"""The admin pages. Only django.contrib.admin imports this package, so it stays optional."""

from django.contrib import admin

from django_pgjobs.admin.jobs import JobAdmin
from django_pgjobs.admin.workers import WorkerAdmin
from django_pgjobs.models import Job, Worker

__all__ = ["JobAdmin", "WorkerAdmin"]

admin.site.register(Job, JobAdmin)
admin.site.register(Worker, WorkerAdmin)
