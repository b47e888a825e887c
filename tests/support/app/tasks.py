"""Tasks that many tests share. A `key` names a job in the side log, and is also its gate."""

import asyncio
import os
import time

from django_pgjobs import current_job, task
from tests.support.app.models import Entry
from tests.support.sidelog import note, tick_until_open


@task
def echo(value=None):
    return value


@task
async def async_echo(value=None):
    await asyncio.sleep(0)
    return value


@task
def quick(key, seconds=0):
    note(key, "start")
    time.sleep(seconds)
    note(key, "end")
    return os.getpid()


@task
def gated(key):
    """Run, ticking, until the test opens the gate."""
    note(key, "start")
    tick_until_open(key)
    note(key, "end")
    return current_job().attempt


@task(backoff=0)
def flaky(key, failures):
    note(key, "start")
    if current_job().attempt <= failures:
        raise ValueError(f"failure {current_job().attempt}")
    return "recovered"


@task(max_attempts=1)
def boom(message="boom"):
    raise ValueError(message)


@task
def write_entry(key):
    note(key, "start")
    Entry.objects.create(key=key)


@task
def handler(result_id):
    note(result_id, "handled", current_job().meta)
