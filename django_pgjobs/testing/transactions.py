"""Let a job commit and roll back inside a test's transaction, as it would in a worker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from unittest.mock import patch

from django.db import connections

SAVEPOINT = "pgjobs_testing"


@contextmanager
def as_if_in_autocommit() -> Iterator[None]:
    """
    Hide each open transaction from Django. An atomic block around the job would not do: no
    on_commit hook would fire, and one caught IntegrityError would undo all that it had written.
    """
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(_Savepoints(connection).installed())
        yield


class _Savepoints:
    """Stands in for a database backend's transaction methods, with a savepoint."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_open = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        self.connection.validate_no_broken_transaction()
        with patch.multiple(
            self.connection,
            create=True,
            autocommit=True,
            in_atomic_block=False,
            commit_on_exit=True,
            needs_rollback=False,
            atomic_blocks=[],
            savepoint_ids=[],
            run_on_commit=[],
            execute_wrappers=[*self.connection.execute_wrappers, self.execute],
            _commit=self.commit,
            _rollback=self.rollback,
            _set_autocommit=lambda autocommit: None,
            _start_transaction_under_autocommit=lambda: None,
            # Closing would lose the test's own data.
            close=lambda: None,
        ):
            try:
                yield
            finally:
                # Like a worker, keep nothing of a transaction that the job left open.
                self.rollback()

    def execute(self, execute: Callable[..., Any], *statement: Any) -> Any:
        """Begin with the first statement, and in autocommit end with it too."""
        if not self.is_open:
            self._send(f"SAVEPOINT {SAVEPOINT}")
            self.is_open = True
        if not self.connection.autocommit:
            return execute(*statement)
        try:
            result = execute(*statement)
            self.commit()
        finally:
            self.rollback()
        return result

    def commit(self) -> None:
        if self.is_open:
            if self.connection.vendor == "postgresql":
                # Foreign keys are checked at a commit, but not at a release.
                self._send("SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED")
            self._send(f"RELEASE SAVEPOINT {SAVEPOINT}")
            self.is_open = False

    def rollback(self) -> None:
        if self.is_open:
            self.is_open = False
            self._send(f"ROLLBACK TO SAVEPOINT {SAVEPOINT}", f"RELEASE SAVEPOINT {SAVEPOINT}")

    def _send(self, *statements: str) -> None:
        # On the driver's cursor, which neither wrappers nor assertNumQueries() see.
        with (
            self.connection.wrap_database_errors,
            closing(self.connection.create_cursor()) as cursor,
        ):
            for statement in statements:
                cursor.execute(statement)
