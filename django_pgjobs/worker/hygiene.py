"""Treat a slot's Django connections around each job as Django does around a request."""

import logging
import select
import time
from contextlib import suppress
from typing import Any

from django.db import connections
from psycopg import pq

from django_pgjobs.logs import label_of
from django_pgjobs.store.claim import Claim

logger = logging.getLogger("django_pgjobs")

# A connection idle for longer may have been dropped without a word, as by a firewall.
TRUSTED_IDLE = 1.0


class Connections:
    def __init__(self) -> None:
        # Looked up once: the handler's thread-local look-up costs more than a short job.
        self._wrappers: list[Any] = list(connections.all())
        self._used_at = 0.0

    def before_job(self) -> None:
        for wrapper in self._wrappers:
            if wrapper.connection is not None:
                self._check(wrapper)

    def after_job(self, claim: Claim) -> None:
        for wrapper in self._wrappers:
            if wrapper.queries_log:
                wrapper.queries_log.clear()
            if wrapper.connection is not None:
                self._used_at = time.monotonic()
                self._tidy(wrapper, claim)

    def close(self) -> None:
        for wrapper in self._wrappers:
            _discard(wrapper)

    def _check(self, wrapper: Any) -> None:
        """Unlike a request, a job would spend an attempt on a connection that has died."""
        pgconn = getattr(wrapper.connection, "pgconn", None)
        if pgconn is not None and _has_hung_up(pgconn):
            _discard(wrapper)
        elif (now := time.monotonic()) > self._used_at + TRUSTED_IDLE:
            if now >= (wrapper.close_at or float("inf")):
                _discard(wrapper)
            wrapper.health_check_enabled = True
            wrapper.health_check_done = False

    def _tidy(self, wrapper: Any, claim: Claim) -> None:
        pgconn = getattr(wrapper.connection, "pgconn", None)
        status = pq.TransactionStatus.IDLE if pgconn is None else pgconn.transaction_status
        if wrapper.in_atomic_block or status != pq.TransactionStatus.IDLE:
            if status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                text = "Job %s left a transaction open, which is rolled back."
                logger.warning(text, claim.id, extra=label_of(claim).extra)
            _discard(wrapper)
            return
        checked = wrapper.health_check_done
        try:
            wrapper.close_if_unusable_or_obsolete()
        except Exception:
            _discard(wrapper)
        # That call asks for a health check. _check() decides whether one is worth it.
        wrapper.health_check_done = checked or not wrapper.health_check_enabled


def _has_hung_up(pgconn: pq.abc.PGconn) -> bool:
    """An idle connection has nothing to read, unless the server has said goodbye."""
    if pgconn.status == pq.ConnStatus.BAD:
        return True
    poller = select.poll()
    poller.register(pgconn.socket, select.POLLIN)
    return bool(poller.poll(0))


def _discard(wrapper: Any) -> None:
    # Django would keep a connection that was closed inside an atomic block, to fail on.
    wrapper.in_atomic_block = wrapper.closed_in_transaction = False
    with suppress(Exception):
        wrapper.close()
    wrapper.needs_rollback = False
