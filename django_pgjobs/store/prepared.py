"""Statements that take longer to plan than to run, and so are worth preparing."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.errors import InvalidSqlStatementName

# On a Django connection, which may serve only one request.
PREPARE_AFTER = 10
MAX_PREPARED = 50

_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


class Repeated(str):
    """
    SQL with named placeholders, which a connection may prepare unless a pooler is in the way.

    With PREPARE and EXECUTE, since Django turns psycopg's own preparing off.
    """

    prepare: str
    execute: str

    def __init__(self, sql: str) -> None:
        name = f"pgjobs_{sha256(sql.encode()).hexdigest()[:16]}"
        numbers: dict[str, int] = {}

        def number(match: re.Match[str]) -> str:
            return f"${numbers.setdefault(match[1], len(numbers) + 1)}" if match[1] else "%"

        self.prepare = f"PREPARE {name} AS {_PLACEHOLDER.sub(number, sql)}"
        self.execute = f"EXECUTE {name} ({', '.join(f'%({key})s' for key in numbers)})"


@dataclass(slots=True)
class _Session:
    uses: int = 0
    refused: bool = False
    statements: set[str] = field(default_factory=set)


_sessions: WeakKeyDictionary[psycopg.Connection[Any], _Session] = WeakKeyDictionary()


def is_usable(wrapper: Any, sql: Repeated) -> bool:
    """Return whether a Django connection can run sql.execute, preparing it when that is due."""
    connection = wrapper.connection
    # Anything may DEALLOCATE the statement. In a transaction, finding that out would abort it.
    if connection.pgconn.transaction_status or not connection.autocommit:
        return False
    session = _sessions.get(connection) or _sessions.setdefault(connection, _Session())
    if sql in session.statements:
        return True
    session.uses += 1
    if session.refused or session.uses < PREPARE_AFTER or len(session.statements) >= MAX_PREPARED:
        return False
    try:
        # EXECUTE takes no bound parameters, and a pooler makes up the process id at login.
        session.refused = not issubclass(connection.cursor_factory, psycopg.ClientCursor) or (
            connection.execute("SELECT pg_backend_pid()").fetchone()[0]
            != connection.info.backend_pid
        )
        if not session.refused:
            connection.execute(sql.prepare)
            session.statements.add(sql)
    except psycopg.Error:
        session.refused = True
    return not session.refused


def was_dropped(wrapper: Any, error: Exception) -> bool:
    """Return whether an error says that the statement is gone. If so, stop preparing."""
    if dropped := isinstance(error.__cause__, InvalidSqlStatementName):
        _sessions[wrapper.connection] = _Session(refused=True)
    return dropped
