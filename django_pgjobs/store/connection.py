"""The control connection: one per worker or reaper, with a deadline on every call."""

import math
import select
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from queue import Empty, SimpleQueue
from typing import Any

import psycopg
from django.db import connections
from psycopg import pq
from psycopg.adapt import Transformer

from django_pgjobs.conf import Config
from django_pgjobs.store.db import Row, queue_alias
from django_pgjobs.store.prepared import Repeated
from django_pgjobs.text import describe

READ_ONLY = "25006"
NO_ANSWER = "the server does not answer"
# A large statement gets more time: a second for each of these.
BYTES_PER_SECOND = 1_000_000

_SERVER = """
SELECT pg_backend_pid(), pg_is_in_recovery() OR current_setting('transaction_read_only')::bool
"""


class ControlError(Exception):
    """A control statement failed. Without a sqlstate, it may yet have committed."""

    def __init__(self, message: str, sqlstate: str = "") -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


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
            self._connection = None
        self._discard_spares()

    def _discard_spares(self) -> None:
        while not self._answers.empty():
            if not isinstance(spare := self._answers.get(), Exception):
                spare.close()

    def query(self, sql: str, params: Mapping[str, Any] | None = None) -> list[Row]:
        connection = self._open()
        self._discard_spares()
        if self.direct and isinstance(sql, Repeated):
            if sql not in self._prepared:
                self.query(sql.prepare)
                self._prepared.add(sql)
            sql = sql.execute
        statement = psycopg.ClientCursor(connection).mogrify(sql, params).encode()
        began = time.monotonic()
        try:
            deadline = began + self.deadline + len(statement) / BYTES_PER_SECOND
            result = self._exchange(connection.pgconn, self._preamble + statement, deadline)
        except (psycopg.Error, TimeoutError) as error:
            raise self._lost(error) from None
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise self._refused(result)
        if time.monotonic() - began > max(self.interval, 0.5):
            self.disturbances += 1
        if not result.ntuples:
            return []
        transformer = Transformer(connection)
        transformer.set_pgresult(result)
        return transformer.load_rows(0, result.ntuples, tuple)

    def notifications(self, *, read: bool) -> list[str]:
        """Return the payloads that have arrived, first reading the socket if asked."""
        pgconn = self._open().pgconn
        if read:
            try:
                pgconn.consume_input()
            except psycopg.Error as error:
                raise self._lost(error) from None
        return [note.extra.decode(errors="replace") for note in iter(pgconn.notifies, None)]

    @staticmethod
    def _exchange(pgconn: pq.abc.PGconn, statement: bytes, deadline: float) -> pq.abc.PGresult:
        """Return the last result. psycopg's own wait has no deadline."""
        poller = select.poll()

        def wait(events: int) -> None:
            poller.register(pgconn.socket, events)
            if not poller.poll(max(deadline - time.monotonic(), 0) * 1000):
                raise TimeoutError(NO_ANSWER)
            pgconn.consume_input()

        pgconn.send_query(statement)
        while pgconn.flush():
            wait(select.POLLIN | select.POLLOUT)
        results: list[pq.abc.PGresult] = []
        while True:
            while pgconn.is_busy():
                wait(select.POLLIN)
            if (result := pgconn.get_result()) is None:
                return results[-1]
            results.append(result)

    def _open(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            raise ControlError("not connected")
        return self._connection

    def _lost(self, error: Exception) -> ControlError:
        self.disturbances += 1
        self.close()
        return ControlError(describe(error))

    def _refused(self, result: pq.abc.PGresult) -> ControlError:
        sqlstate = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
        text = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        error = ControlError(text.decode(errors="replace").strip(), sqlstate)
        # After a failover the old primary may live on, read-only.
        if sqlstate == READ_ONLY or self._open().pgconn.status == pq.ConnStatus.BAD:
            return self._lost(error)
        self.disturbances += 1
        return error
