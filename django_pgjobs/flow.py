"""The values of the flow-control options. They are checked where a task takes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

# A format string over the task's parameters, or a function of them.
Key: TypeAlias = str | Callable[..., object]


@dataclass(frozen=True)
class Limit:
    """At most this many jobs with one key run at once, across all workers."""

    limit: int
    key: Key | None = None


@dataclass(frozen=True)
class Rate:
    """At most this many jobs with one key start in any `per` seconds, across all workers."""

    limit: int
    per: float | timedelta
    key: Key | None = None


@dataclass(frozen=True)
class Cron:
    """
    A cron expression or an interval. By default it is in the project's time zone, catches
    up one missed tick, and skips a tick while the previous run is unfinished.
    """

    when: str | float | timedelta
    _: KW_ONLY
    tz: str | ZoneInfo | None = None
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    catch_up: int | None = None
    overlap: bool | None = None


class Parent(NamedTuple):
    """An entry of `after`."""

    result_id: str
    # Known already, which matters if the job has since been pruned.
    succeeded: bool


def overlay(earlier: Any, later: Any) -> Any:
    """Return the later value of an option. A Limit, Rate or Cron inherits what it leaves out."""
    if isinstance(later, Limit | Rate | Cron) and type(earlier) is type(later):
        return replace(earlier, **{k: v for k, v in vars(later).items() if v is not None})
    return later
