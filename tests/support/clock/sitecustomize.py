"""With this folder on PYTHONPATH, the wall clock is off by the seconds in the file CLOCK_FILE."""

import datetime
import os
import time
from pathlib import Path

_time = time.time
_datetime = datetime.datetime


def shifted():
    return _time() + float(Path(os.environ["CLOCK_FILE"]).read_text())


class StandIn(type):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _datetime)


class ShiftedDatetime(_datetime, metaclass=StandIn):
    @classmethod
    def now(cls, tz=None):
        return _datetime.fromtimestamp(shifted(), tz)


time.time = shifted
time.time_ns = lambda: int(shifted() * 1e9)
datetime.datetime = ShiftedDatetime
