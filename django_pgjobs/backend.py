"""Backends for Django's Tasks framework, and bulk enqueueing."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from django.db import transaction

from django_pgjobs import inline, payload, results, signals
from django_pgjobs.compat import BaseTaskBackend, TaskResultDoesNotExist
from django_pgjobs.definitions import Task, as_seen_by
from django_pgjobs.plans import Prepared, plan_for
from django_pgjobs.registry import AnyTask
from django_pgjobs.results import Result
from django_pgjobs.store import enqueue, notify
from django_pgjobs.store.db import DjangoDatabase, queue_alias

SECRET_BYTES = 10
# One INSERT takes at most this many jobs, and stops growing at this many bytes.
CHUNK_JOBS = 2_000
CHUNK_BYTES = 4_000_000
INLINE_RESULTS_KEPT = 10_000


class _Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True
    supports_pgjobs_options = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, {"QUEUES": [], **params})

    def _prepare(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Prepared:
        # Ours were validated when built, and their plan checks what settings can change.
        if not isinstance(task, Task):
            self.validate_task(task)
        return plan_for(task).prepare(args, kwargs)


class PostgresBackend(_Backend):
    """Stores jobs in PostgreSQL, for runworkers to run."""

    def enqueue(self, task: AnyTask, args: list[Any], kwargs: dict[str, Any]) -> Any:
        [result] = _insert([self._prepare(task, args, kwargs)])
        _send_enqueued(self, [result])
        return result

    def get_result(self, result_id: str) -> Result[..., Any]:
        return results.get(result_id)


class InlineBackend(_Backend):
    """Runs each job at once in the caller, for tests and development."""

    # Shared, as Django builds a backend for each thread.
    _results: dict[str, Result[..., Any]] = {}

    def enqueue(self, task: AnyTask, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self._run(self._prepare(task, args, kwargs))

    def get_result(self, result_id: str) -> Result[..., Any]:
        try:
            return self._results[result_id]
        except KeyError:
            raise TaskResultDoesNotExist(result_id) from None

    def _run(self, job: Prepared) -> Result[..., Any]:
        if len(self._results) >= 2 * INLINE_RESULTS_KEPT:
            for result_id in list(self._results)[:INLINE_RESULTS_KEPT]:
                self._results.pop(result_id, None)
        return inline.run(job, type(self), self._results)


def enqueue_many(jobs: Iterable[Prepared]) -> list[Result[..., Any]]:
    """Enqueue the calls made by prepare(), all or none, and return their results in order."""
    enqueued: list[Any] = []
    stored: list[tuple[PostgresBackend, list[Result[..., Any]]]] = []
    with ExitStack() as stack:
        for chunk in _chunks(jobs):
            backend = chunk[0].task.get_backend()
            if isinstance(backend, PostgresBackend):
                if not stored:
                    stack.enter_context(transaction.atomic(queue_alias()))
                stored.append((backend, _insert(chunk)))
                enqueued += stored[-1][1]
            elif isinstance(backend, InlineBackend):
                enqueued += map(backend._run, chunk)
            else:
                for task, _, arguments_json, _ in chunk:
                    args, kwargs = payload.decode(arguments_json)
                    enqueued.append(backend.enqueue(as_seen_by(backend, task), args, kwargs))
    for backend, inserted in stored:
        _send_enqueued(backend, inserted)
    return enqueued


def _chunks(jobs: Iterable[Prepared]) -> Iterator[list[Prepared]]:
    """Split jobs into runs of one backend, each small enough for one statement."""
    chunk: list[Prepared] = []
    size = 0
    for job in jobs:
        if type(job) is not Prepared:
            what = "a task" if isinstance(job, Task) else f"an item of type {type(job).__name__}"
            raise TypeError(f"enqueue_many() got {what}. Give it calls of task.prepare(...).")
        if chunk and (
            len(chunk) == CHUNK_JOBS
            or size > CHUNK_BYTES
            or job.task.backend != chunk[0].task.backend
        ):
            yield chunk
            chunk, size = [], 0
        chunk.append(job)
        size += len(job.arguments_json) + len(job.meta_json or "")
    if chunk:
        yield chunk


def _insert(jobs: Sequence[Prepared]) -> list[Result[..., Any]]:
    db = DjangoDatabase()
    _, templates, arguments, metas = zip(*jobs, strict=True)
    secrets = os.urandom(SECRET_BYTES * len(jobs)).hex(" ", SECRET_BYTES).split()
    ids, now = enqueue.insert(db, templates, secrets, arguments, metas)
    for queue in {template.queue_name for template in templates}:
        notify.send_on_commit(db, notify.READY, queue)
    return [
        results.new(job, f"{job_id}-{secret}", now)
        for job, job_id, secret in zip(jobs, ids, secrets, strict=True)
    ]


def _send_enqueued(backend: PostgresBackend, inserted: Iterable[Result[..., Any]]) -> None:
    if signals.enqueues_are_observed():
        for result in inserted:
            signals.task_enqueued.send(type(backend), task_result=result)
