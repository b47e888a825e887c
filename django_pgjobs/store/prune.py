"""Delete finished jobs."""

from django_pgjobs.states import Status
from django_pgjobs.store.db import Database

_PRUNE = """
WITH jobs AS (
    DELETE FROM django_pgjobs_job WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM django_pgjobs_job
        WHERE status = %(status)s AND finished_at < now() - %(age)s * interval '1s'
        ORDER BY finished_at LIMIT %(limit)s
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING id
), attempts AS (
    DELETE FROM django_pgjobs_attempt WHERE job_id = ANY(ARRAY(SELECT id FROM jobs))
), checkpoints AS (
    DELETE FROM django_pgjobs_checkpoint WHERE job_id = ANY(ARRAY(SELECT id FROM jobs))
)
SELECT count(*) FROM jobs
"""


def prune(db: Database, status: Status, age: float, limit: int) -> int:
    """Delete up to `limit` jobs that ended in this status over `age` seconds ago."""
    return int(db.query(_PRUNE, {"status": status.value, "age": age, "limit": limit})[0][0])
