"""Statements that take longer to plan than to run, and so are worth preparing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs.store.reply import Reply, Row

# On a Django connection, which may serve only one request.
PREPARE_AFTER = 4
MAX_PREPARED = 50
# A cancel, or one of the caller's timeouts. Sending the statement again would defy it.
_CALLED_OFF = ("57014", "55P03")

_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


class Repeated(str):
    """
    SQL with named placeholders, which a connection may prepare unless a pooler is in the way.

    With PREPARE and EXECUTE, since Django turns psycopg's own preparing off.
    """

    def __init__(self, sql: str) -> None:
        self.name = name = f"pgjobs_{sha256(sql.encode()).hexdigest()[:16]}"
        numbers: dict[str, int] = {}

        def number(match: re.Match[str]) -> str:
            return f"${numbers.setdefault(match[1], len(numbers) + 1)}" if match[1] else "%"

        self.prepare = f"PREPARE {name} AS {_PLACEHOLDER.sub(number, sql)}"
        self.parameters = tuple(numbers)
        arguments = ", ".join(f"%({key})s" for key in numbers)
        self.execute = f"EXECUTE {name} ({arguments})" if arguments else f"EXECUTE {name}"

    def values(self, params: Mapping[str, Any]) -> list[str | None]:
        """Return strings, numbers and lists of strings as the server reads them."""
        return [_as_text(params[key]) for key in self.parameters]


def _as_text(value: Any) -> str | None:
    if type(value) is not list:
        return None if value is None else str(value)
    escaped = [item.replace("\\", "\\\\").replace('"', '\\"') for item in value]
    return '{"' + '","'.join(escaped) + '"}' if escaped else "{}"


@dataclass(slots=True)
class _Session:
    uses: int = 0
    refused: bool = False
    statements: set[str] = field(default_factory=set)


_sessions: WeakKeyDictionary[psycopg.Connection[Any], _Session] = WeakKeyDictionary()


def try_prepared(
    wrapper: Any, sql: Repeated, params: Mapping[str, Any], then: str | None
) -> list[Row] | None:
    """
    Run a statement prepared, straight through libpq, on a Django connection that keeps sending
    it. That takes a third of the CPU time. Return None, having changed nothing, to leave it to
    Django.
    """
    # A backend with its own _cursor() may set the schema there.
    stock = type(wrapper)._cursor is vars(BaseDatabaseWrapper)["_cursor"]
    if wrapper.execute_wrappers or wrapper.queries_logged or not stock:
        return None
    # That takes libpq 14, whatever the server's version.
    if then and not psycopg.capabilities.has_pipeline():
        return None
    wrapper.close_if_health_check_failed()
    wrapper.ensure_connection()
    connection = wrapper.connection
    # Anything may DEALLOCATE the statement. In a transaction, finding that out would abort it.
    if connection.pgconn.transaction_status or not connection.autocommit:
        return None
    session = _sessions.get(connection) or _sessions.setdefault(connection, _Session())
    if sql not in session.statements and not _prepare_if_due(connection, session, sql):
        return None
    reply = Reply(connection)
    with wrapper.wrap_database_errors:
        try:
            if then:
                reply.fetch_followed_by(sql.name, sql.values(params), then)
            else:
                reply.request_prepared(sql.name, sql.values(params))
                reply.read()
        except BaseException:
            # Interrupted in mid-statement, it is of no more use.
            connection.close()
            wrapper.errors_occurred = True
            raise
        if reply.error and reply.error.sqlstate in _CALLED_OFF:
            raise psycopg.errors.lookup(reply.error.sqlstate)(str(reply.error))
    wrapper.errors_occurred |= connection.closed
    if reply.error:
        _sessions[connection] = _Session(refused=True)
        return None
    return reply.rows()


def _prepare_if_due(connection: psycopg.Connection[Any], session: _Session, sql: Repeated) -> bool:
    session.uses += 1
    if session.refused or session.uses < PREPARE_AFTER or len(session.statements) >= MAX_PREPARED:
        return False
    try:
        # A pooler makes up the process id that it reports at login.
        own_pid = connection.execute("SELECT pg_backend_pid()").fetchone()
        session.refused = own_pid != (connection.info.backend_pid,)
        if not session.refused:
            connection.execute(sql.prepare)
            session.statements.add(sql)
    except psycopg.Error:
        session.refused = True
    return not session.refused
