"""Carry a trace from where a job is enqueued to where it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from django_pgjobs.context import CurrentJob
from django_pgjobs.exceptions import JobCancelled, JobInterrupted, JobStopped, Snooze

try:
    from opentelemetry import context, propagate, trace
except ImportError as error:
    raise ImproperlyConfigured(
        "Tracing needs opentelemetry-api. Run: pip install 'django-pgjobs[opentelemetry]'"
    ) from error

META_KEY = "opentelemetry"
FLUSH_TIMEOUT = 0.5


class TracingMiddleware:
    """For PGJOBS["MIDDLEWARE"]. Each attempt is a span, under the one that enqueued its job."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._provider = tracer_provider
        self._tracer = trace.get_tracer("django_pgjobs", tracer_provider=tracer_provider)

    def on_enqueue(self, meta: dict[str, Any]) -> None:
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        if carrier:
            meta.setdefault(META_KEY, carrier)

    @contextmanager
    def around(self, job: CurrentJob) -> Iterator[None]:
        # Attached, and not only made the parent, so that baggage reaches the job too.
        token = context.attach(propagate.extract(_carrier(job), context.Context()))
        try:
            with self._span(job):
                yield
        except JobStopped:
            self._flush()
            raise
        finally:
            context.detach(token)

    @contextmanager
    def _span(self, job: CurrentJob) -> Iterator[None]:
        with self._tracer.start_as_current_span(
            f"process {job.task_name}",
            kind=trace.SpanKind.CONSUMER,
            attributes={
                "messaging.system": "django_pgjobs",
                "messaging.operation.name": "process",
                "messaging.operation.type": "process",
                "messaging.destination.name": job.queue_name,
                # The rest of the id is a secret, which gives access to the result.
                "messaging.message.id": job.id.partition("-")[0],
                "pgjobs.task": job.task_name,
                "pgjobs.attempt": job.attempt,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except (Snooze, JobCancelled, JobInterrupted) as ending:
                span.set_attribute("pgjobs.ended_by", type(ending).__name__)
                raise
            except BaseException as error:
                span.set_attribute("error.type", type(error).__qualname__)
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                _record(span, error)
                raise

    def _flush(self) -> None:
        """A stopped job's process is about to be killed, and would take its spans with it."""
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            # In a thread, as the SDK's batch processor ignores the timeout that it is given.
            thread = threading.Thread(target=flush, name="pgjobs-flush-spans", daemon=True)
            thread.start()
            thread.join(FLUSH_TIMEOUT)


def _carrier(job: CurrentJob) -> dict[str, str]:
    """Meta is the project's to write too. A job with a broken carrier starts a new trace."""
    stored = job.meta.get(META_KEY)
    items = stored.items() if isinstance(stored, dict) else ()
    return {key: value for key, value in items if isinstance(value, str)}


def _record(span: trace.Span, error: BaseException) -> None:
    try:
        span.record_exception(error)
    except Exception:
        # Its __str__ has failed, and that error must not take the place of the job's own.
        span.add_event("exception", {"exception.type": type(error).__qualname__})
