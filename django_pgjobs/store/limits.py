"""SQL for how much room a job's limits leave. It derives from rows, so a slot cannot leak."""

# A CTE: how many running jobs hold each key. One pass over the few that run serves every key.
HELD = """
held AS MATERIALIZED (
    SELECT coalesce(jsonb_object_agg(key, holders), '{}') AS counts FROM (
        SELECT key, count(*) AS holders
        FROM django_pgjobs_job, unnest(ARRAY['c' || concurrency_key, 'o' || order_key]) key
        WHERE limited AND status = 'running'
        GROUP BY key
    ) keys
)
"""


def concurrency_room(job: str) -> str:
    """Null without a limit."""
    return f"({job}.concurrency_limit - {_holders('c', f'{job}.concurrency_key')})"


def rate_room(job: str) -> str:
    """Null without a limit."""
    last, first = last_entry(job, "number"), first_entry(job, "number")
    return f"""
    CASE WHEN {job}.rate_key > '' THEN {job}.rate_limit - coalesce({last} - {first} + 1, 0) END
    """


def last_entry(job: str, columns: str) -> str:
    return f"""(
        SELECT {columns} FROM django_pgjobs_rateentry entry WHERE key = {job}.rate_key
        ORDER BY entry.claimed_at DESC, entry.number DESC LIMIT 1
    )"""


def first_entry(job: str, columns: str) -> str:
    """The oldest claim that still counts."""
    return f"""(
        SELECT {columns} FROM django_pgjobs_rateentry entry
        WHERE key = {job}.rate_key AND claimed_at >= now() - {job}.rate_period * interval '1s'
        ORDER BY entry.claimed_at, entry.number LIMIT 1
    )"""


def first_in_order(key: str, columns: str = "id") -> str:
    """Given an equality, the planner would drop the key from the order and walk the primary key."""
    return f"""(
        SELECT {columns} FROM django_pgjobs_job
        WHERE order_key > '' AND finished_at IS NULL AND order_key BETWEEN {key} AND {key}
        ORDER BY order_key, id LIMIT 1
    )"""


def order_is_held(job: str) -> str:
    """A later job can be running, when an earlier one commits late or is requeued."""
    return f"({job}.order_key > '' AND {_holders('o', f'{job}.order_key')} > 0)"


def running_twin(job: str) -> str:
    """The id of a running job with the same unique key, or null."""
    return f"""CASE WHEN {job}.unique_key > '' THEN (
        SELECT id FROM django_pgjobs_job twin
        WHERE twin.limited AND twin.status = 'running' AND twin.unique_key = {job}.unique_key
        LIMIT 1
    ) END"""


def _holders(kind: str, key: str) -> str:
    return f"coalesce(((SELECT counts FROM held) -> ('{kind}' || {key}))::int, 0)"
