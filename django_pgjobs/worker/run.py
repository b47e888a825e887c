"""An attempt inside an executor: its claim, and how another thread stops it."""

import ctypes
import signal
import threading
import time
from asyncio import Task as AsyncTask
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from django_pgjobs import payload, results
from django_pgjobs.compat import TaskResultStatus
from django_pgjobs.context import Run
from django_pgjobs.definitions import variant
from django_pgjobs.exceptions import JobInterrupted
from django_pgjobs.states import EXCEPTIONS, Budget, Reason
from django_pgjobs.store import checkpoint, finish
from django_pgjobs.store.claim import Claim
from django_pgjobs.store.db import DjangoDatabase
from django_pgjobs.worker import channel

CLAIM_TAKEN = "This attempt no longer owns the job."


class Shared:
    """What the slots of one executor have in common."""

    def __init__(self, worker_id: str, reporter: channel.Reporter) -> None:
        self.worker_id = worker_id
        self.reporter = reporter
        self.winding_down = False
        self.retiring = False
        self.stop_lock = threading.Lock()

    def retire(self, reason: str) -> None:
        """Start no more jobs, and ask to be replaced."""
        if not self.retiring:
            self.reporter.send(channel.report(channel.RETIRE, body=reason))
            self.retiring = True


class WorkerRun(Run):
    # Whether the executor has seen it at one of its periodic checks.
    checked = False
    _interruptible = False
    _coroutine: AsyncTask[Any] | None = None
    _progress_sent: object = None
    _next_progress = 0.0

    def __init__(self, shared: Shared, thread_id: int, ticket: int, claim: Claim) -> None:
        self.shared = shared
        self.thread_id = thread_id
        self.ticket = ticket
        self.claim = claim

    def load(self) -> None:
        """Get the arguments, the meta and any checkpoint, from the claim where it has them."""
        claim = self.claim
        if claim.arguments_json is None or claim.ran_before:
            with _borrowed_database() as db:
                stored = checkpoint.load(db, claim.id)
            self.arguments_json, self.meta_json, self.state_json = stored
        else:
            self.arguments_json, self.meta_json = claim.arguments_json, claim.meta_json

    @cached_property
    def result(self) -> results.Result[..., Any]:
        claim = self.claim
        if claim.attempt > 1:
            with _borrowed_database():
                return results.get(self.identity[0])
        args, kwargs = payload.decode(self.arguments_json)
        started_at = results.local_time(claim.locked_at)
        return results.Result(
            task=variant(
                self.task,
                priority=claim.priority,
                queue_name=claim.queue_name,
                backend=claim.backend,
                run_after=None if claim.run_after is None else results.local_time(claim.run_after),
            ),
            id=self.identity[0],
            status=TaskResultStatus.RUNNING,
            enqueued_at=results.local_time(claim.enqueued_at),
            started_at=started_at,
            finished_at=None,
            last_attempted_at=started_at,
            args=args,
            kwargs=kwargs,
            backend=claim.backend,
            errors=[],
            worker_ids=[self.shared.worker_id],
        )

    @property
    def sender(self) -> type:
        return results.sender_for(self.claim.backend)

    @property
    def identity(self) -> tuple[str, str, int]:
        return f"{self.claim.id}-{self.claim.secret}", self.claim.task_name, self.claim.attempt

    @property
    def budget(self) -> Budget:
        return self.claim.budget

    @property
    def stopping(self) -> bool:
        return self.stop is not None or self.shared.winding_down

    def progressed(self) -> None:
        if time.monotonic() >= self._next_progress:
            self.flush_progress()

    def flush_progress(self) -> None:
        if (progress := self.progress) is not self._progress_sent:
            self._progress_sent = progress
            self._next_progress = time.monotonic() + channel.PROGRESS_GAP
            body = self.progress_json or ""
            self.shared.reporter.send(channel.report(channel.PROGRESS, self.ticket, body))

    def save_checkpoint(self, state_json: str) -> None:
        if not checkpoint.save(DjangoDatabase(), (self.claim.id, self.claim.token), state_json):
            raise JobInterrupted(CLAIM_TAKEN)

    def complete(self, result_json: str | None) -> None:
        key = (self.claim.id, self.claim.token)
        if not finish.succeed_in_transaction(
            DjangoDatabase(), key, result_json, self.progress_json
        ):
            raise JobInterrupted(CLAIM_TAKEN)

    def enter(self, coroutine: AsyncTask[Any] | None = None) -> None:
        self._coroutine = coroutine
        self._interruptible = True
        if self.stop is not None:
            self.leave()
            raise self.stop_error()

    def leave(self) -> None:
        self._interruptible = False
        if self.stop is not None:
            # Withdraw an exception that is set but not yet raised, or it would hit our own code.
            with self.shared.stop_lock:
                _raise_in_thread(self.thread_id, None)

    def request_stop(self, reason: Reason, message: str) -> None:
        """Raise in the task's own code, once. Called from another thread."""
        if self.stop is not None:
            return
        self.stop_message = message
        self.stop = reason
        with self.shared.stop_lock:
            if not self._interruptible:
                return
            if (coroutine := self._coroutine) is not None:
                with suppress(RuntimeError):  # The loop has just closed.
                    coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)
            elif self.thread_id == threading.main_thread().ident:
                # Only a signal also breaks into a sleep or a blocking read.
                signal.pthread_kill(self.thread_id, channel.STOP_SIGNAL)
            else:
                _raise_in_thread(self.thread_id, EXCEPTIONS[reason])

    def raise_if_stopped(self) -> None:
        if self._interruptible and self.stop is not None:
            raise self.stop_error()


@contextmanager
def _borrowed_database() -> Iterator[DjangoDatabase]:
    """Leave no connection open that the job did not ask for: it might idle out before use."""
    db = DjangoDatabase()
    was_open = db.connection.connection is not None
    try:
        yield db
    finally:
        if not was_open:
            db.connection.close()


def _raise_in_thread(thread_id: int, exception: type[BaseException] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread_id), exception and ctypes.py_object(exception)
    )
