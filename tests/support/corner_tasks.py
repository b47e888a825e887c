import time

from django_pgjobs import task
from tests.support.sidelog import note, tick_until_open


@task
def chain(remaining):
    note(remaining, "start")
    # Long enough for an idle executor to find the queue empty meanwhile.
    time.sleep(0.15)
    if remaining:
        chain.enqueue(remaining - 1)


@task(stop_grace=0.3)
def slow_to_unwind(key, seconds):
    note(key, "start")
    try:
        tick_until_open(key)
    finally:
        time.sleep(seconds)
