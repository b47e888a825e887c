"""Insert jobs, in the caller's transaction."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from psycopg import sql

from django_pgjobs.store.db import Database, integers, lines, unlines
from django_pgjobs.store.prepared import Repeated


class Template(NamedTuple):
    """The columns that a task's options decide. A moment is a date or seconds from now."""

    task_name: str
    queue_name: str
    priority: int
    backend: str
    max_attempts: int
    max_crashes: int
    timeout: float | None
    stall_timeout: float | None
    stop_grace: float
    backoff: float | None
    run_at: str | None
    run_in: float | None
    expires_at: str | None
    expires_in: float | None
    on_failure: str | None

    def as_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"), ensure_ascii=False)


_TEMPLATE = """
    task_name text, queue_name text, priority int, backend text, max_attempts int,
    max_crashes int, timeout float8, stall_timeout float8, stop_grace float8, backoff float8,
    run_at timestamptz, run_in float8, expires_at timestamptz, expires_in float8, on_failure text
"""
_COPIED = (
    "task_name, queue_name, priority, backend, max_attempts, max_crashes, timeout, "
    "stall_timeout, stop_grace, backoff"
)
_INSERT = f"""
INSERT INTO django_pgjobs_job (
    {_COPIED}, status, run_after, expires_at, on_failure_json, secret, arguments_json, meta_json
)
"""
# Not now(), which stands still in the caller's transaction.
_RUN_AFTER = "coalesce(t.run_at, statement_timestamp() + t.run_in * interval '1s')"
_FROM_TEMPLATE = f"""
    {", ".join(f"t.{column}" for column in _COPIED.split(", "))},
    CASE WHEN {_RUN_AFTER} > statement_timestamp() THEN 'scheduled' ELSE 'ready' END,
    {_RUN_AFTER},
    coalesce(t.expires_at, statement_timestamp() + t.expires_in * interval '1s'),
    t.on_failure::json
"""

_INSERT_MANY = f"""
WITH inserted AS (
    {_INSERT}
    SELECT {_FROM_TEMPLATE}, job.secret, job.arguments::json, job.meta::json
    FROM unnest(%(kinds)s::int[], {unlines("secrets")}, {unlines("arguments")}, {unlines("metas")})
        WITH ORDINALITY job (kind, secret, arguments, meta, position)
    JOIN ROWS FROM (json_to_recordset(%(templates)s) AS ({_TEMPLATE})) WITH ORDINALITY t
        ON t.ordinality = job.kind
    ORDER BY job.position
    RETURNING id
)
SELECT array_agg(id ORDER BY id), statement_timestamp() FROM inserted
"""

# Follows a CTE named `changed` that returns whole job rows. Sharing the statement that ends
# a job is what makes its on_failure task exactly once.
INSERT_HANDLERS = f"""
handlers AS (
    {_INSERT}
    SELECT
        {_FROM_TEMPLATE},
        right(replace(gen_random_uuid()::text, '-', ''), 20),
        format('[["%%s-%%s"],{{}}]', changed.id, changed.secret)::json,
        changed.meta_json
    FROM changed, json_to_record(changed.on_failure_json) AS t ({_TEMPLATE})
    WHERE changed.status IN ('failed', 'cancelled') AND changed.on_failure_json IS NOT NULL
)
"""


def insert(
    db: Database,
    templates: Sequence[Template],
    secrets: Sequence[str],
    arguments: Sequence[str],
    metas: Sequence[str | None],
) -> tuple[list[int], datetime]:
    """Insert one job for each position in the sequences. Return their ids, and the time."""
    first = templates[0]
    moments = (first.run_at, first.run_in, first.expires_at, first.expires_in)
    if len(templates) == 1 and moments == (None, None, None, None):
        job = {"secret": secrets[0], "arguments": arguments[0], "meta": metas[0]}
        [(job_id, now)] = db.query(_insert_ready(first), job)
        return [job_id], now
    kinds: dict[Template, int] = {}
    params = {
        "kinds": integers([kinds.setdefault(template, len(kinds) + 1) for template in templates]),
        "templates": f"[{','.join(template.as_json() for template in kinds)}]",
        "secrets": lines(secrets),
        "arguments": lines(arguments),
        "metas": lines(metas),
    }
    [(ids, now)] = db.query(_INSERT_MANY, params)
    return ids, now


@lru_cache(maxsize=256)
def _insert_ready(template: Template) -> str:
    """Return the statement for the common case, with all that its jobs share already quoted."""
    shared = {column: getattr(template, column) for column in _COPIED.split(", ")}
    shared |= {"status": "ready", "on_failure_json": template.on_failure}
    given = {column: value for column, value in shared.items() if value is not None}
    values = ", ".join(sql.Literal(value).as_string() for value in given.values())
    return Repeated(f"""
    INSERT INTO django_pgjobs_job ({", ".join(given)}, secret, arguments_json, meta_json)
    VALUES ({values.replace("%", "%%")}, %(secret)s, %(arguments)s, %(meta)s)
    RETURNING id, enqueued_at
    """)
