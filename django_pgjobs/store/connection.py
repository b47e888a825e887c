"""The control connection: one per worker or reaper, with a deadline on every call."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from queue import Empty, SimpleQueue
from typing import Any

import psycopg
from django.db import connections

from django_pgjobs.conf import Config
from django_pgjobs.store.db import Sql, queue_alias
from django_pgjobs.store.prepared import Repeated
from django_pgjobs.store.reply import NO_ANSWER, ControlError, Reply, Row
from django_pgjobs.text import describe

__all__ = ["ControlConnection", "ControlError"]

READ_ONLY = "25006"
# A large statement gets more time: a second for each of these.
BYTES_PER_SECOND = 1_000_000

_SERVER = """
SELECT pg_backend_pid(), pg_is_in_recovery() OR current_setting('transaction_read_only')::bool
"""


class ControlConnection:
    """
    Sends each statement whole, in one message, as its own transaction. So a client that
    vanishes cannot leave one half done, and a pooler cannot split one.
    """

    def __init__(self, config: Config, application_name: str) -> None:
        self.alias = config.control_database or queue_alias()
        self.application_name = application_name
        self.interval = config.heartbeat_interval
        self.deadline = max(config.lease / 2, 2.0)
        # False behind a pooler, where LISTEN, advisory locks and SET go astray.
        self.direct = False
        # Counts errors, reconnections and slow statements: times when a heartbeat
        # might not have got through either.
        self.disturbances = 0
        self.last_duration = 0.0
        # Work to do, once, while the server runs the next query.
        self.meanwhile: Callable[[], None] | None = None
        self._in_flight: Reply | None = None
        self._connection: psycopg.Connection[Any] | None = None
        self._preamble = b""
        self._prepared: set[str] = set()
        self._answers: SimpleQueue[psycopg.Connection[Any] | Exception] = SimpleQueue()

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def fileno(self) -> int:
        return self._open().pgconn.socket

    def connect(self, patience: float) -> None:
        """
        Connect, or raise ControlError within about `patience` seconds. A try that is still
        under way goes on, and a later call can take it up.
        """
        # In a thread, as neither name look-ups nor Django's own set-up have a deadline.
        threading.Thread(target=self._dial, name="pgjobs-connect", daemon=True).start()
        try:
            answer = self._answers.get(timeout=patience)
        except Empty:
            raise ControlError(NO_ANSWER) from None
        while isinstance(answer, Exception) and not self._answers.empty():
            answer = self._answers.get()
        if isinstance(answer, Exception):
            raise ControlError(describe(answer))
        self._connection = answer
        self.disturbances += 1
        try:
            self._configure(answer)
        except ControlError:
            self.close()
            raise

    def _dial(self) -> None:
        wrapper = connections.create_connection(self.alias)
        wrapper.settings_dict = settings = deepcopy(wrapper.settings_dict)
        settings["AUTOCOMMIT"] = True
        settings["OPTIONS"].pop("pool", None)
        settings["OPTIONS"].setdefault("connect_timeout", math.ceil(self.deadline))
        try:
            wrapper.connect()
        except Exception as error:
            with suppress(Exception):
                wrapper.close()
            self._answers.put(error)
        else:
            self._answers.put(wrapper.connection)

    def _configure(self, connection: psycopg.Connection[Any]) -> None:
        self._preamble = b""
        self._prepared.clear()
        [(backend_pid, read_only)] = self.query(_SERVER)
        if read_only:
            raise ControlError("the server is read-only", READ_ONLY)
        # A pooler makes up the process id that it reports at login.
        self.direct = backend_pid == connection.info.backend_pid
        settings = {
            # Not at login: a pooler would pass the name on to its other clients.
            "application_name": self.application_name,
            # Rows are skipped when locked; this bounds waits for the table.
            "lock_timeout": math.ceil(self.interval * 1000),
            "statement_timeout": math.ceil(self.deadline * 1000),
            # A queue's size swings faster than its statistics. Every statement here has an
            # index to walk, and these leave the planner nothing else to choose.
            "enable_seqscan": "off",
            "enable_bitmapscan": "off",
            "jit": "off",
        }
        if self.direct:
            settings |= {"default_transaction_isolation": "read committed"}
            settings |= {"idle_session_timeout": 0, "plan_cache_mode": "force_generic_plan"}
            self.query("".join(f"SET {name} = '{value}';" for name, value in settings.items()))
        else:
            local = "".join(f"SET LOCAL {name} = '{value}';" for name, value in settings.items())
            self._preamble = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED;{local}".encode()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = self._in_flight = None
        self._discard_spares()

    def _discard_spares(self) -> None:
        while not self._answers.empty():
            if not isinstance(spare := self._answers.get(), Exception):
                spare.close()

    def query(self, sql: Sql, params: Mapping[str, Any] | None = None) -> list[Row]:
        reply = self.send(sql, params)
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile is not None:
            # Its trouble is not this statement's, which may have succeeded.
            with suppress(ControlError):
                meanwhile()
        return self.receive(reply)

    def send(self, sql: Sql, params: Mapping[str, Any] | None = None) -> Reply:
        """Start a statement, as soon as the one before it has ended."""
        self._discard_spares()
        if self.direct and isinstance(sql, Repeated):
            self._prepare(sql)
            name, values = sql.name, sql.values(params or {})
            size = sum(map(len, filter(None, values)))
            return self._start(lambda reply: reply.request_prepared(name, values), size)
        text = ";".join(map(self._shortest, sql)) if isinstance(sql, tuple) else sql
        statement = (
            self._preamble + psycopg.ClientCursor(self._open()).mogrify(text, params).encode()
        )
        return self._start(lambda reply: reply.request(statement), len(statement))

    def _start(self, request: Callable[[Reply], None], size: int) -> Reply:
        self._await_reply()
        self._in_flight = reply = Reply(self._open(), self.deadline + size / BYTES_PER_SECOND)
        try:
            request(reply)
        except (psycopg.Error, TimeoutError) as error:
            raise self._lost(error) from None
        return reply

    def _shortest(self, sql: str) -> str:
        if not (self.direct and isinstance(sql, Repeated)):
            return sql
        self._prepare(sql)
        return sql.execute

    def _prepare(self, sql: Repeated) -> None:
        if sql not in self._prepared:
            self.receive(self.send(sql.prepare))
            self._prepared.add(sql)

    def receive(self, reply: Reply) -> list[Row]:
        if reply is self._in_flight:
            self._await_reply()
        return reply.rows()

    def _await_reply(self) -> None:
        if (reply := self._in_flight) is None:
            return
        try:
            reply.read()
        except (psycopg.Error, TimeoutError) as error:
            self._lost(error)
            return
        self._in_flight = None
        self.last_duration = time.monotonic() - reply.sent_at
        if reply.error or self.last_duration > max(self.interval, 0.5):
            self.disturbances += 1
        # After a failover the old primary may live on, read-only.
        if (reply.error and reply.error.sqlstate == READ_ONLY) or self._open().closed:
            self.close()

    def notifications(self, *, read: bool) -> list[str]:
        """Return the payloads that have arrived, first reading the socket if asked."""
        pgconn = self._open().pgconn
        if read:
            try:
                pgconn.consume_input()
            except psycopg.Error as error:
                raise self._lost(error) from None
        return [note.extra.decode(errors="replace") for note in iter(pgconn.notifies, None)]

    def _open(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            raise ControlError("not connected")
        return self._connection

    def _lost(self, cause: Exception) -> ControlError:
        error = ControlError(describe(cause))
        if self._in_flight is not None:
            self._in_flight.error = error
        self.disturbances += 1
        self.close()
        return error
