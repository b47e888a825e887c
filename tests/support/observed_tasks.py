"""Tasks that log, trace and fail. Each logs its key."""

import asyncio
import logging
import sys
import threading

from asgiref.sync import sync_to_async
from opentelemetry import baggage, trace

from django_pgjobs import Retry, Snooze, current_job, task

logger = logging.getLogger("shop")
_pair = threading.Barrier(2)


@task
def logging_in_company(key):
    """Log while another job runs in the same process."""
    _pair.wait(30)
    logger.warning("sync %s", key)
    _pair.wait(30)


@task
async def logging_async(key):
    async def child():
        logger.warning("child %s", key)

    await asyncio.create_task(child())
    await sync_to_async(logger.warning)("thread %s", key)


@task
def logging_extra():
    logger.warning("own", extra={"job_id": "mine"})


@task(backoff=0)
def tagging(key, failures=0):
    """Leave things on Sentry's scope, and log the error before raising it."""
    sentry_sdk = sys.modules["sentry_sdk"]
    sentry_sdk.set_tag(f"set_by_{key}", "yes")
    logger.warning("crumb %s", key)
    try:
        if current_job().attempt <= failures:
            raise ValueError(key)
    except ValueError:
        logger.exception("about to fail")
        raise


@task(max_attempts=1)
async def failing_async(secret):
    await asyncio.sleep(0)
    raise KeyError("async")


@task
def complaining():
    logger.error("the job's own complaint")


@task(max_attempts=2)
def asking_to_retry():
    raise Retry("not yet", after=0)


@task
def snoozing():
    raise Snooze(3600)


@task
def traced():
    with trace.get_tracer("shop").start_as_current_span("inside sync"):
        return baggage.get_baggage("tenant")


@task
async def traced_async():
    with trace.get_tracer("shop").start_as_current_span("inside async"):
        await asyncio.sleep(0)


@task
def imported(module):
    return module in sys.modules
