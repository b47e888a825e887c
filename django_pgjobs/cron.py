"""When a schedule ticks."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from django_pgjobs.text import suggest

EPOCH = datetime.fromtimestamp(0, UTC)

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def normalize(text: str) -> str:
    """Return an expression in its plain form, or raise ValueError."""
    expression = " ".join(text.lower().split())
    if expression.startswith("@") and expression not in _NICKNAMES:
        raise ValueError(f"has no such nickname. {suggest(expression, _NICKNAMES).rstrip('.')}")
    expression = _NICKNAMES.get(expression, expression)
    form = "minute, hour, day of month, month and day of week, as in '0 7 * * mon-fri'"
    # Schedulers disagree on whether a sixth field is the second or the year.
    if len(expression.split()) != 5:
        raise ValueError(f"must be an interval, or five fields: {form}")
    try:
        next(CronSim(expression, datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()}. Its fields are {form}") from None
    except StopIteration:
        raise ValueError("names a date that never comes") from None
    return expression


class Timetable(NamedTuple):
    """An expression in a time zone, or else an interval, counted from the epoch."""

    expression: str
    interval: float | None
    time_zone: str

    def after(self, moment: datetime) -> Iterator[datetime]:
        """Yield the ticks that follow a moment, in UTC."""
        if self.interval is not None:
            step = timedelta(seconds=self.interval)
            while True:
                moment = EPOCH + ((moment - EPOCH) // step + 1) * step
                yield moment
        for local in CronSim(self.expression, moment.astimezone(ZoneInfo(self.time_zone))):
            # Started in an hour that repeats, cronsim can go back to its first pass.
            if (tick := local.astimezone(UTC)) > moment:
                yield (moment := tick)

    def latest(self, count: int, first: datetime, now: datetime) -> list[datetime]:
        """Return the last `count` ticks from `first`, which is one, up to now."""
        # Look back ever further, as a long outage can hold millions.
        span = timedelta(seconds=self.interval or 60)
        while True:
            start = max(first, now - span)
            ticks = list(takewhile(lambda tick: tick <= now, self.after(start)))
            if start == first or len(ticks) >= count:
                return [first, *ticks][-count:]
            span *= 2
