"""A task's options: their names, their defaults and what counts as a valid value."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypedDict
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone

from django_pgjobs import cron
from django_pgjobs.compat import TaskResultStatus, base
from django_pgjobs.flow import Cron, Key, Limit, Parent, Rate
from django_pgjobs.text import suggest

Duration: TypeAlias = float | timedelta
Errors: TypeAlias = type[BaseException] | Sequence[type[BaseException]]
Parser: TypeAlias = Callable[[Any], Any]

MAX_NAME_LENGTH = 255
# Far enough for any purpose, and near enough that dates stay within Python's range.
MAX_SECONDS = 100 * 365 * 86400.0
MAX_COUNT = 2**31 - 2
MIN_CRON_INTERVAL = 0.1
MAX_CATCH_UP = 1_000


class JobOptions(TypedDict, total=False):
    """Options that can vary from job to job, besides Django's own."""

    max_attempts: int
    max_crashes: int
    timeout: Duration | None
    stall_timeout: Duration | None
    stop_grace: Duration
    backoff: Duration | Callable[[int], Duration] | None
    expires: Duration | datetime | None
    on_failure: "base.Task[..., Any] | str | None"
    meta: Mapping[str, Any]
    unique: Key | bool | None
    debounce: Duration | None
    debounce_max_wait: Duration | None
    concurrency: Limit | int | None
    rate: Rate | None
    ordered: Key | bool | None


class TaskOptions(JobOptions, total=False):
    """Everything that @task accepts, besides takes_context."""

    priority: int
    queue_name: str
    backend: str
    run_after: Duration | datetime | None
    name: str
    aliases: Sequence[str]
    retry_on: Errors
    no_retry_on: Errors
    atomic: bool
    cron: Cron | str | Duration | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options in force for a job. A moment is a datetime, or seconds from enqueueing."""

    priority: int = 0
    queue_name: str = "default"
    run_after: datetime | float | None = None
    max_attempts: int = 5
    max_crashes: int = 3
    timeout: float | None = 3600.0
    stall_timeout: float | None = None
    stop_grace: float = 2.0
    backoff: float | Callable[[int], Duration] | None = None
    expires: datetime | float | None = None
    on_failure: "base.Task[..., Any] | str | None" = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    retry_on: tuple[type[BaseException], ...] = (Exception,)
    no_retry_on: tuple[type[BaseException], ...] = ()
    atomic: bool = False
    unique: Key | bool = False
    debounce: float | None = None
    debounce_max_wait: float | None = None
    concurrency: Limit | None = None
    rate: Rate | None = None
    ordered: Key | bool = False
    after: tuple[Parent, ...] = ()
    cron: Cron | None = None


def _number(value: Any) -> float:
    """Return a value as a float, or NaN, which fails every range check."""
    if isinstance(value, bool):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _signed_seconds(value: Any) -> float:
    return value.total_seconds() if isinstance(value, timedelta) else _number(value)


def seconds(value: Any) -> float:
    if not 0 <= (number := _signed_seconds(value)) <= MAX_SECONDS:
        raise ValueError("must be seconds or a timedelta, from zero to 100 years")
    return number


def positive_seconds(value: Any) -> float:
    if not 0 < (number := _signed_seconds(value)) <= MAX_SECONDS:
        raise ValueError("must be seconds or a timedelta, above zero and up to 100 years")
    return number


def delay(value: Any) -> float:
    """Parse a wait. One that is already over, as a computed wait can be, means now."""
    if math.isnan(number := _signed_seconds(value)):
        raise ValueError("must be seconds or a timedelta")
    return min(max(number, 0.0), MAX_SECONDS)


def whole(low: int, high: int = MAX_COUNT) -> Callable[[Any], int]:
    def parse_whole(value: Any) -> int:
        if not (low <= (number := _number(value)) <= high and number.is_integer()):
            bounds = f"of at least {low}" if high == MAX_COUNT else f"between {low} and {high}"
            raise ValueError(f"must be a whole number {bounds}")
        return int(number)

    return parse_whole


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("must be True or False")
    return word in ("true", "yes", "on", "1")


def optional(parser: Parser) -> Parser:
    def parse_optional(value: Any) -> Any:
        if value is None or (isinstance(value, str) and value.strip().lower() in ("", "none")):
            return None
        return parser(value)

    return parse_optional


def name(value: Any) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()):
        raise ValueError(f"must be a string of 1 to {MAX_NAME_LENGTH} printable characters")
    # Not str(value), which gives a member's name for some enums.
    return "".join(value)


def several(parser: Parser) -> Parser:
    def parse_several(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple | set | frozenset):
            raise ValueError("must be a list")
        return tuple(parser(item) for item in value)

    return parse_several


def _queue_name(value: Any) -> str:
    text = name(value)
    if "," in text or text != text.strip():
        raise ValueError("must have no comma and no outer spaces, so that --queues can name it")
    return text


def _moment(value: Any) -> datetime | float:
    if not isinstance(value, datetime):
        if not abs(number := _signed_seconds(value)) <= MAX_SECONDS:
            raise ValueError("must be a datetime, or seconds or a timedelta up to 100 years")
        return number
    if not 1900 <= value.year <= 9000:
        raise ValueError("must be a datetime between the years 1900 and 9000")
    if settings.USE_TZ and timezone.is_naive(value):
        raise ValueError("must be an aware datetime, such as one from timezone.now()")
    return value


def _errors(value: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise ValueError("must be an exception class or a tuple of them")
    return classes


def _handler(value: Any) -> Any:
    if not isinstance(value, base.Task | str):
        raise ValueError("must be a function decorated with @task, or a task's name")
    return value


def _meta(value: Any) -> dict[str, Any]:
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise ValueError("must be a dict with string keys")
    return dict(value)


def _key(value: Any) -> Any:
    if not (callable(value) or (isinstance(value, str) and value and value.isprintable())):
        raise ValueError('must be a key: a format string such as "user:{user_id}", or a function')
    return value


def _key_or_flag(value: Any) -> Any:
    word = str(value).strip().lower()
    return word == "true" if word in ("true", "false", "none") else _key(value)


def _parts(cls: type, parsers: Mapping[str, Parser], example: str) -> Parser:
    """Parse a Limit, a Rate or a Cron, or a dict of its fields, or the first of them alone."""

    def parse_parts(value: Any) -> Any:
        if value is False:
            return None
        given = vars(value) if isinstance(value, cls) else value
        if not isinstance(given, Mapping):
            given = {next(iter(parsers)): value}
        for part in given.keys() - parsers.keys():
            raise ValueError(f"has no {part!r}. {suggest(part, parsers).rstrip('.')}")
        values = {}
        for part, parser in parsers.items():
            try:
                values[part] = parser(given.get(part))
            except ValueError as error:
                where = "" if part == "when" else f"is like {example}, and its {part} "
                raise ValueError(f"{where}{error}") from None
        return cls(**values)

    return optional(parse_parts)


def _when(value: Any) -> str | float:
    if isinstance(value, str) and math.isnan(_number(value)):
        return cron.normalize(value)
    if not MIN_CRON_INTERVAL <= (interval := _signed_seconds(value)) <= MAX_SECONDS:
        raise ValueError(f"must be an expression, or an interval of {MIN_CRON_INTERVAL} s or more")
    return interval


def _time_zone(value: Any) -> str:
    try:
        return ZoneInfo(str(value).strip()).key
    except (LookupError, ValueError, OSError):
        raise ValueError('must name a time zone, such as "Europe/Berlin"') from None


def _catch_up(value: Any) -> int:
    return int(value) if isinstance(value, bool) else whole(0, MAX_CATCH_UP)(value)


def _positional(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError("must be a list or a tuple; keywords go in kwargs")
    return tuple(value)


def parents(value: Any) -> tuple[Parent, ...]:
    found = []
    for each in value if isinstance(value, Iterable) and not isinstance(value, str) else [value]:
        if isinstance(each, base.TaskResult):
            found.append(Parent(each.id, each.status == TaskResultStatus.SUCCESSFUL))
        elif isinstance(each, str):
            found.append(Parent(each, succeeded=False))
        else:
            raise ValueError("must list results of enqueue(), or their ids")
    return tuple(found)


_LIMIT = {"limit": whole(1), "key": optional(_key)}
_CRON = {
    "when": _when,
    "tz": optional(_time_zone),
    "args": optional(_positional),
    "kwargs": optional(_meta),
    "catch_up": optional(_catch_up),
    "overlap": optional(flag),
}

PARSERS: dict[str, Parser] = {
    "priority": whole(base.TASK_MIN_PRIORITY, base.TASK_MAX_PRIORITY),
    "queue_name": _queue_name,
    "run_after": optional(_moment),
    "max_attempts": whole(1),
    "max_crashes": whole(1),
    "timeout": optional(positive_seconds),
    "stall_timeout": optional(positive_seconds),
    "stop_grace": seconds,
    "backoff": optional(lambda value: value if callable(value) else seconds(value)),
    "expires": optional(_moment),
    "on_failure": optional(_handler),
    "meta": _meta,
    "retry_on": _errors,
    "no_retry_on": _errors,
    "atomic": flag,
    "unique": _key_or_flag,
    "debounce": optional(positive_seconds),
    "debounce_max_wait": optional(positive_seconds),
    "concurrency": _parts(Limit, _LIMIT, "Limit(3)"),
    "rate": _parts(Rate, _LIMIT | {"per": positive_seconds}, "Rate(100, per=60)"),
    "ordered": _key_or_flag,
    "cron": _parts(Cron, _CRON, 'Cron("0 7 * * *")'),
}
# A job's row cannot carry these: the worker reads them from the task's code.
PER_TASK = frozenset({"retry_on", "no_retry_on", "atomic", "cron"})
# These are also fields of Django's Task.
DJANGOS = ("priority", "queue_name", "run_after")


def parse(given: Mapping[str, Any], parsers: Mapping[str, Parser] = PARSERS) -> dict[str, Any]:
    """Check and normalize values by name, or raise ValueError naming the bad one."""
    parsed = {}
    for key, value in given.items():
        if key == "after" and key not in parsers:
            raise ValueError("after names the parents of one job, so give it to using().")
        if key not in parsers:
            raise ValueError(f"{key!r} is not an option. {suggest(key, parsers)}")
        try:
            parsed[key] = parsers[key](value)
        except ValueError as error:
            raise ValueError(f"{key} {error} (got {value!r:.80}).") from None
    return parsed
