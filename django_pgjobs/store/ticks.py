"""Schedules. A tick moves next_run_at on and inserts its job in one statement, so it is one job."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django_pgjobs.cron import EPOCH, Timetable
from django_pgjobs.store import notify
from django_pgjobs.store.db import Database, DjangoDatabase
from django_pgjobs.store.enqueue import insert_stored
from django_pgjobs.store.steps import note, noted


class Declaration(NamedTuple):
    name: str
    aliases: str
    expression: str
    interval: float | None
    time_zone: str
    catch_up: int
    overlap: bool
    job_json: str

    @property
    def names(self) -> set[str]:
        return {self.name, *self.aliases.splitlines()}

    @property
    def timetable(self) -> Timetable:
        return Timetable(self.expression, self.interval, self.time_zone)


class Stored(NamedTuple):
    declaration: Declaration
    next_run_at: datetime
    # Whether the worker that wrote it is still there.
    is_owned: bool


def _microseconds(moment: str) -> str:
    """Exact, and the same whatever USE_TZ says."""
    return f"(extract(epoch FROM {moment}) * 1000000)::int8"


_COLUMNS = ", ".join(f'"{column}"' for column in Declaration._fields)
_VALUES = ", ".join(f"%({column})s" for column in Declaration._fields)

_IS_NAMED = "(name || string_to_array(aliases, chr(10))) && %(names)s::text[]"

_READ = f"""
SELECT {_microseconds("now()")}, schedule.* FROM (SELECT) clock LEFT JOIN (
    SELECT
        {_microseconds("next_run_at")},
        EXISTS (SELECT FROM django_pgjobs_worker WHERE id = declared_by), {_COLUMNS}::text
    FROM django_pgjobs_schedule WHERE {_IS_NAMED}
) schedule ON true
"""
_CREATE = f"""
INSERT INTO django_pgjobs_schedule ({_COLUMNS}, next_run_at, declared_by, seen_at)
VALUES ({_VALUES}, %(next)s, %(worker_id)s, now())
ON CONFLICT DO NOTHING RETURNING name
"""
_UNCHANGED = """
SELECT * FROM django_pgjobs_schedule WHERE name = %(stored)s AND next_run_at = %(expected)s
FOR NO KEY UPDATE SKIP LOCKED
"""
_REDEFINE = f"""
UPDATE django_pgjobs_schedule
SET ({_COLUMNS}, next_run_at, declared_by) = ({_VALUES}, %(next)s, %(worker_id)s)
WHERE name = (SELECT name FROM ({_UNCHANGED}) schedule)
RETURNING name
"""
_TOUCH = f"""
UPDATE django_pgjobs_schedule SET seen_at = now() WHERE name = ANY(ARRAY(
    SELECT name FROM django_pgjobs_schedule WHERE {_IS_NAMED}
    FOR NO KEY UPDATE SKIP LOCKED
))
"""
_FORGET = """
DELETE FROM django_pgjobs_schedule WHERE name = ANY(ARRAY(
    SELECT name FROM django_pgjobs_schedule WHERE seen_at < now() - %(age)s * interval '1s'
    FOR UPDATE SKIP LOCKED
))
"""

_IS_CLEAR = """(overlap OR NOT EXISTS (
    SELECT FROM django_pgjobs_job WHERE id = last_job_id AND finished_at IS NULL
))"""


def _enqueue(schedule: str, runs: str, also: str = "") -> str:
    """Return SQL that inserts a job for each `moment` of `runs`, for one locked schedule."""
    return f"""
    WITH schedule AS MATERIALIZED ({schedule}), run AS (
        SELECT job_json, moment FROM schedule, {runs} AND {_IS_CLEAR}
    ), inserted AS (
        {insert_stored("run", "job_json", run_after="moment")} ORDER BY moment RETURNING id
    )
    UPDATE django_pgjobs_schedule SET {also}
        last_job_id = coalesce((SELECT max(id) FROM inserted), last_job_id),
        last_run_at = coalesce((SELECT max(moment) FROM run), last_run_at)
    WHERE name = (SELECT name FROM schedule)
    RETURNING (SELECT count(*) FROM inserted), paused
    """


# A new version keeps a tick that is due, but the next is for its own timetable to say.
_SAME_TIMETABLE = """
(expression, "interval", time_zone)
    IS NOT DISTINCT FROM (%(expression)s, %(interval)s::float8, %(time_zone)s)
"""
# Both lock a step early, or they could miss the job that the lock's last holder inserted.
_TICK = (
    note(f"EXISTS (SELECT FROM ({_UNCHANGED}) schedule WHERE {_SAME_TIMETABLE})"),
    _enqueue(
        f"SELECT * FROM django_pgjobs_schedule WHERE name = %(stored)s AND {noted('bool')}",
        "unnest(%(ticks)s::timestamptz[]) moment WHERE NOT paused",
        also="next_run_at = %(next)s,",
    ),
)
_LOCKED = "SELECT * FROM django_pgjobs_schedule WHERE name = %(name)s FOR NO KEY UPDATE"
_RUN_NOW = (_LOCKED, _enqueue(_LOCKED, "statement_timestamp() moment WHERE true"))

_SET_PAUSED = """
UPDATE django_pgjobs_schedule SET paused = %(paused)s
WHERE name = ANY(%(names)s::text[]) AND paused <> %(paused)s
RETURNING name
"""


def read(db: Database, names: Collection[str]) -> tuple[datetime, list[Stored]]:
    """Return the database's time, and the schedules that have one of these names or aliases."""
    rows = db.query(_READ, {"names": list(names)})
    stored = [
        Stored(Declaration(*fields), _moment(next_run_at), is_owned)
        for _, next_run_at, is_owned, *fields in rows
        if next_run_at is not None
    ]
    return _moment(rows[0][0]), stored


def declare(
    db: Database, new: Declaration, worker_id: str, old: Stored | None, next_run_at: datetime
) -> bool:
    """Write a schedule in place of the one that was read, unless that has ticked since."""
    params = new._asdict() | {"worker_id": worker_id, "next": next_run_at}
    if old is None:
        return bool(db.query(_CREATE, params))
    return bool(db.query(_REDEFINE, params | _unchanged_params(old)))


def tick(
    db: Database, old: Stored, ticks: Sequence[datetime], next_run_at: datetime
) -> tuple[int, bool] | None:
    """Return how many jobs it inserted and whether it is paused, or None if another was first."""
    change = {"ticks": list(ticks), "next": next_run_at}
    params = old.declaration.timetable._asdict() | _unchanged_params(old) | change
    return next(((count, paused) for count, paused in db.query(_TICK, params)), None)


def touch(db: Database, names: Collection[str], forget_after: float) -> None:
    """Note that these are declared, and delete the schedules that long have not been."""
    db.query((_TOUCH, _FORGET), {"names": list(names), "age": forget_after})


def run_now(db: DjangoDatabase, names: Collection[str]) -> list[str]:
    ran = [n for n in sorted(names) if any(count for count, _ in db.query(_RUN_NOW, {"name": n}))]
    if ran:
        notify.send_on_commit(db, notify.BLOCKED)
    return ran


def set_paused(db: DjangoDatabase, names: Collection[str], paused: bool) -> list[str]:
    return [row[0] for row in db.query(_SET_PAUSED, {"names": list(names), "paused": paused})]


def _unchanged_params(old: Stored) -> dict[str, object]:
    return {"stored": old.declaration.name, "expected": old.next_run_at}


def _moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)
