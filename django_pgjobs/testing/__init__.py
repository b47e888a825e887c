"""Run jobs, and assert what was enqueued, in a project's own tests."""

from django_pgjobs.testing.assertions import assert_enqueued, assert_not_enqueued, enqueued
from django_pgjobs.testing.running import run_jobs

__all__ = ["assert_enqueued", "assert_not_enqueued", "enqueued", "run_jobs"]
