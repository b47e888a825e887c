"""The changes that people ask for. Each returns the ids of the jobs that it changed."""

from collections.abc import Collection
from functools import partial

from django_pgjobs.signals import jobs_ended
from django_pgjobs.states import Status
from django_pgjobs.store import notify
from django_pgjobs.store.db import DjangoDatabase, integers
from django_pgjobs.store.enqueue import INSERT_HANDLERS

# A scheduled job only skips its wait: it keeps its budget and its expiry.
_REQUEUE = """
UPDATE django_pgjobs_job SET
    status = 'ready', finished_at = NULL, token = NULL, run_after = NULL, unknown_since = NULL,
    cancel_requested = false, reason = '', message = '',
    expires_at = CASE WHEN status = 'scheduled' THEN expires_at END,
    failures = CASE WHEN status = 'scheduled' THEN failures ELSE 0 END,
    crashes = CASE WHEN status = 'scheduled' THEN crashes ELSE 0 END,
    losses = CASE WHEN status = 'scheduled' THEN losses ELSE 0 END
WHERE id = ANY(%(ids)s::int8[]) AND status IN ('failed', 'cancelled', 'scheduled')
RETURNING id
"""

# One UPDATE for waiting and running jobs, so that a job claimed meanwhile is not missed.
# A running job stays running until its worker has really stopped it.
_CANCEL = f"""
WITH changed AS (
    UPDATE django_pgjobs_job SET
        cancel_requested = true,
        status = CASE WHEN status = 'running' THEN status ELSE 'cancelled' END,
        finished_at = CASE WHEN status <> 'running' THEN statement_timestamp() END,
        reason = CASE WHEN status = 'running' THEN reason ELSE 'cancelled' END,
        message = CASE WHEN status = 'running' THEN message ELSE 'The job was cancelled.' END
    WHERE id = ANY(%(ids)s::int8[]) AND finished_at IS NULL AND NOT cancel_requested
    RETURNING *
), {INSERT_HANDLERS}
SELECT id, status, on_failure_json IS NOT NULL FROM changed
"""


def requeue(db: DjangoDatabase, ids: Collection[int]) -> list[int]:
    if rows := db.query(_REQUEUE, {"ids": integers(ids)}):
        notify.send_on_commit(db)
    return [row[0] for row in rows]


def cancel(db: DjangoDatabase, ids: Collection[int]) -> list[int]:
    rows = db.query(_CANCEL, {"ids": integers(ids)})
    ended = [job_id for job_id, status, _ in rows if status == Status.CANCELLED]
    if len(ended) < len(rows):
        notify.send_on_commit(db, notify.CANCEL)
    if any(has_handler for _, _, has_handler in rows):
        notify.send_on_commit(db)
    if ended:
        db.after_commit(partial(jobs_ended.send, sender=None, ids=ended))
    return [row[0] for row in rows]
