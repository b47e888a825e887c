"""The queues in the race: how each is configured, started and checked."""

from benchmarks.contenders import (
    dj_queue,
    django_ox,
    django_tasks_db,
    pgjobs,
    pgqueuer,
    procrastinate,
)

OURS = pgjobs.CONTENDER
CONTENDERS = {
    module.CONTENDER.name: module.CONTENDER
    for module in (pgjobs, pgqueuer, procrastinate, dj_queue, django_ox, django_tasks_db)
}
