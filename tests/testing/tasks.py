"""Tasks that say what they did in `seen`, which no rollback undoes."""

from contextlib import nullcontext, suppress

from django.contrib.auth.models import Group, User
from django.db import IntegrityError, close_old_connections, connection, transaction

from django_pgjobs import Batch, Retry, Snooze, current_job, task
from django_pgjobs.compat import base
from tests.support.app.models import Entry

seen = []


@task
def say(word):
    seen.append(word)
    return word


@task
def mourn(result_id):
    seen.append(result_id)


@task
def shaped(first, second=(1, 2), *rest, flag=False, **more):
    pass


@task(takes_context=True)
def aware(context, word):
    return context.attempt, word


@base.task
def plain(word):
    seen.append(word)


@task(max_attempts=3)
def flaky(failures):
    seen.append(current_job().attempt)
    if current_job().attempt <= failures:
        raise ValueError("again")


@task
def fails_then_snoozes():
    seen.append("start")
    if len(seen) < 3:
        raise Retry(after=60) if len(seen) == 1 else Snooze(60)


@task
def endless():
    endless.enqueue()


@task
def unstorable():
    return object()


@task
def totals():
    return [result.return_value for result in current_job().dependencies()]


@task
def grows():
    Batch.current().enqueue([say.prepare("added")])


@task
def collides(how):
    Group.objects.create(name="before")
    if how == "raised":
        Group.objects.create(name="before")
    with suppress(IntegrityError):
        if how == "bulk":
            Group.objects.bulk_create([Group(name="undone"), Group(name="before")])
        elif how == "foreign key":
            User.groups.through.objects.create(user_id=0, group_id=0)
        else:
            Group.objects.create(name="before")
        seen.append("no error")
    Group.objects.create(name="after")


@task
def hooks():
    transaction.on_commit(lambda: seen.append("at once"))
    with transaction.atomic(durable=True):
        transaction.on_commit(lambda: seen.append("committed"))
        Entry.objects.create(key="kept")
        with suppress(ValueError), transaction.atomic():
            transaction.on_commit(lambda: seen.append("inner"))
            Entry.objects.create(key="inner")
            raise ValueError
        seen.append("inside")
    with suppress(ValueError), transaction.atomic():
        transaction.on_commit(lambda: seen.append("rolled back"))
        Entry.objects.create(key="rolled back")
        raise ValueError
    close_old_connections()
    connection.close()
    seen.extend(entry.key for entry in Entry.objects.iterator())


@task
def locks_outside_a_transaction():
    Entry.objects.select_for_update().first()


@task
def leaves_a_transaction():
    transaction.atomic().__enter__()
    Entry.objects.create(key="left open")


@task(atomic=True)
def writes_atomically(how="well"):
    seen.append("start")
    Entry.objects.create(key="atomic")
    transaction.on_commit(lambda: seen.append("committed"))
    if how == "foreign key":
        User.groups.through.objects.create(user_id=0, group_id=0)
    elif how == "error":
        raise ValueError


@task
def steps(count, *, careful):
    job = current_job()
    seen.append(job.state)
    try:
        while (step := job.state or 0) < count:
            with transaction.atomic() if careful else nullcontext():
                Entry.objects.create(key="step", step=step)
                job.checkpoint(step + 1)
            job.progress(step + 1, count)
    finally:
        Entry.objects.create(key="finally", step=job.attempt)


@task
async def async_steps(count):
    job = current_job()
    for step in range(job.state or 0, count):
        await Entry.objects.acreate(key="step", step=step)
        await job.acheckpoint(step + 1)
    if not count:
        raise KeyError("no steps")
