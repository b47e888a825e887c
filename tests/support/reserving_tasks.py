"""One task that is short until told otherwise, so that a worker has measured it as short."""

import ctypes
import time

from django_pgjobs import task
from tests.support.sidelog import note, tick_until_open


@task
def moody(key, mood="short", padding=""):
    note(key, "start")
    if mood == "long":
        tick_until_open(key)
    elif mood == "gil":
        ctypes.PyDLL(None).sleep(600)
    elif mood == "brief":
        time.sleep(0.002)
