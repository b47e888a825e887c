"""Tasks for flow control. The option under test is mostly given through using()."""

from django_pgjobs import Batch, Limit, current_job, task
from tests.support.app.tasks import quick
from tests.support.sidelog import note


@task(backoff=0)
def step(group, number=0, *, extra=None):
    return number


@task(concurrency=Limit(2, key="tenant:{tenant}"))
def per_tenant(tenant):
    pass


@task
def add_up():
    return sum(parent.return_value for parent in current_job().dependencies())


@task
def spread(depth):
    """Add two members to the batch, until the depth is used up."""
    if depth:
        Batch.current().enqueue(spread.prepare(depth - 1) for _ in range(2))


@task
def report(batch_id):
    return dict(Batch.get(batch_id).counts())


@task
def chime(name="chime"):
    note(name, "rang")


@task(backoff=0)
def quick_after_failures(key, failures):
    if current_job().attempt <= failures:
        note(key, "failed")
        raise ValueError("not yet")
    quick(key)
