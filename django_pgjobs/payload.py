"""Arguments, results and checkpoints as JSON text that reads back as what was written."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Model, QuerySet
from django.utils.functional import Promise

from django_pgjobs.conf import MIN_PAYLOAD_LIMIT, get_config
from django_pgjobs.exceptions import PayloadError

# A value that JSON lacks is stored as {TAG: kind, "value": ...}.
TAG = "$pgjobs"
MAX_DEPTH = 100

_quote = json.encoder.encode_basestring_ascii
_FLAT: dict[type, Callable[[Any], str]] = {
    str: _quote,
    int: repr,
    bool: json.dumps,
    type(None): json.dumps,
}
_AS_IS = frozenset(_FLAT)
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_loads = json.JSONDecoder().raw_decode


def _clock_to_json(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [(value.replace(tzinfo=None) if zone else value).isoformat(), zone, value.fold]


def _clock_from_json(cls: type[datetime] | type[time], stored: list[Any]) -> datetime | time:
    text, zone, fold = stored
    value = cls.fromisoformat(text).replace(fold=fold)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


# datetime comes before date, its base class.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime, _clock_to_json, lambda stored: _clock_from_json(datetime, stored)),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, _clock_to_json, lambda stored: _clock_from_json(time, stored)),
    "timedelta": (
        timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda v: timedelta(*v),
    ),
    "bytes": (bytes, lambda value: b64encode(value).decode(), b64decode),
}
_REMEDIES: tuple[tuple[Any, str], ...] = (
    (Model, "Pass its primary key, and load it in the task."),
    (QuerySet, "Pass a list of primary keys."),
    (set | frozenset | range, "Pass a list."),
    (Promise, "Pass str() of it."),
    (bytearray | memoryview, "Pass bytes() of it."),
    (object, 'Pass plain data, or add a codec for it to PGJOBS["CODECS"].'),
)


class _Refused(Exception):
    """A value that cannot be stored. It collects its path on the way out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[Any] = []

    def as_error(self, subject: str) -> PayloadError:
        where = "".join(f"[{step!r:.40}]" for step in self.path[:5])
        return PayloadError(f"{subject}{f' at {where}' if where else ''} {self.problem}")


def _to_json(value: Any, depth: int) -> Any:
    cls = type(value)
    if cls in _AS_IS:
        return value
    if depth > MAX_DEPTH:
        raise _Refused(f"contains itself, or is nested over {MAX_DEPTH} levels deep. Flatten it.")
    if cls not in (list, dict, float):
        for name, codec in get_config().codecs.items():
            if isinstance(value, codec.type):
                stored = _to_json(codec.encode(value), depth + 1)
                return {TAG: "codec", "name": name, "value": stored}
    if isinstance(value, float) and not math.isfinite(value):
        raise _Refused(f"is {value}, which JSON cannot hold. Pass None or a string.")
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return _values_to_json(enumerate(value), depth)
    if isinstance(value, Mapping):
        return _mapping_to_json(value, depth)
    for kind, (kind_class, to_json, _) in _KINDS.items():
        if isinstance(value, kind_class):
            return {TAG: kind, "value": to_json(value)}
    remedy = next(text for classes, text in _REMEDIES if isinstance(value, classes))
    raise _Refused(f"is of type {cls.__name__}, which cannot be stored. {remedy}")


def _values_to_json(items: Any, depth: int) -> list[Any]:
    converted = []
    for key, item in items:
        try:
            converted.append(item if type(item) in _AS_IS else _to_json(item, depth + 1))
        except _Refused as refused:
            refused.path.insert(0, key)
            raise
    return converted


def _mapping_to_json(value: Mapping[Any, Any], depth: int) -> Any:
    # Stored as pairs, a dict keeps its integer keys and cannot be mistaken for a tag.
    as_pairs = TAG in value
    for key in value:
        if isinstance(key, int):
            as_pairs = True
        elif not isinstance(key, str):
            raise _Refused(f"has a key of type {type(key).__name__}. Use strings or integers.")
    pairs = zip(value, _values_to_json(value.items(), depth), strict=True)
    return {TAG: "dict", "value": list(pairs)} if as_pairs else dict(pairs)


def _from_json(stored: dict[str, Any]) -> Any:
    kind = stored.get(TAG)
    if kind is None:
        return stored
    if kind == "dict":
        return dict(stored["value"])
    if kind != "codec":
        return _KINDS[kind][2](stored["value"])
    if (codec := get_config().codecs.get(stored["name"])) is None:
        raise PayloadError(f'PGJOBS["CODECS"] has no codec named {stored["name"]!r}. Add it back.')
    return codec.decode(stored["value"])


def _serialize(converted: Any, subject: str) -> str:
    try:
        text = _dumps(converted)
    except ValueError as error:  # An integer of thousands of digits.
        raise PayloadError(f"{subject} cannot be stored: {error}") from None
    if len(text) > (limit := get_config().max_payload_size):
        raise PayloadError(
            f"{subject} would take {len(text):,} bytes, over the limit of {limit:,}. Store the "
            'data elsewhere and pass a reference, or raise PGJOBS["MAX_PAYLOAD_SIZE"].'
        )
    return text


def encode(value: Any, subject: str) -> str:
    """Return a value as ASCII JSON, or raise a PayloadError that starts with `subject`."""
    try:
        return _serialize(_to_json(value, 1), subject)
    except _Refused as refused:
        raise refused.as_error(subject) from None


def encode_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], name_of: Callable[[int | str], str]
) -> str:
    """Return a call's arguments as JSON. name_of() words a position or keyword for errors."""
    if text := _encode_flat(args, kwargs):
        return text
    try:
        positional = _values_to_json(enumerate(args), 0)
        named = _mapping_to_json(kwargs, 0) if kwargs else {}
    except _Refused as refused:
        raise refused.as_error(name_of(refused.path.pop(0))) from None
    return _serialize([positional, named], "The arguments")


def _encode_flat(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Write the usual call, of a few ids and strings, without the cost of starting an encoder."""
    try:
        positional = ",".join([_FLAT[type(value)](value) for value in args])
        named = (
            ",".join([f"{_quote(k)}:{_FLAT[type(v)](v)}" for k, v in kwargs.items()])
            if kwargs
            else ""
        )
    except (KeyError, ValueError):
        return None
    text = f"[[{positional}],{{{named}}}]"
    return text if len(text) <= MIN_PAYLOAD_LIMIT and TAG not in named else None


def decode(text: str) -> Any:
    if TAG in text:
        return json.loads(text, object_hook=_from_json)
    return _loads(text)[0]
