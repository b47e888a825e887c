"""Work out a job's keys from its arguments."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from hashlib import sha256
from string import Formatter
from typing import Any, TypeAlias
from uuid import UUID

from django_pgjobs import payload
from django_pgjobs.exceptions import PayloadError
from django_pgjobs.flow import Key
from django_pgjobs.text import suggest

# Three keys and a queue's name have to fit in one index entry.
MAX_BYTES = 200

Maker: TypeAlias = Callable[[inspect.BoundArguments], object]

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def maker(key: Key, signature: inspect.Signature) -> Maker:
    """Return what makes this key for a call. Raise ValueError if it cannot fit the task."""
    return _from_format(key, signature) if isinstance(key, str) else _from_function(key, signature)


def is_fixed(key: Key) -> bool:
    return isinstance(key, str) and not _names_in(key)


def make(make_key: Maker, call: inspect.BoundArguments, subject: str) -> str:
    """Return a key that is fit to store, or raise a PayloadError that starts with `subject`."""
    try:
        key = make_key(call)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        problem = f"cannot be made from these arguments: {error!r:.200}. Correct the key or them."
        raise PayloadError(f"{subject} {problem}") from error
    if not isinstance(key, str | int | UUID) or key == "":
        raise PayloadError(f"{subject} is {key!r:.80}. Make it a string that is not empty.")
    if re.search("[\0\ud800-\udfff]", text := f"{key}"):
        raise PayloadError(f"{subject} holds a NUL or a lone surrogate. Leave it out of the key.")
    return shorten(text)


def shorten(key: str) -> str:
    if len(data := key.encode()) <= MAX_BYTES:
        return key
    return f"{data[: MAX_BYTES - 35].decode(errors='ignore')}...{digest(key)}"


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def of_arguments(call: inspect.BoundArguments) -> str:
    """Return the same key for equal calls, however their arguments were passed."""
    parameters = call.signature.parameters
    # Defaults are left out, since they need not be storable.
    given = {
        name: value
        for name, value in call.arguments.items()
        if type(value) is not type(parameters[name].default) or value != parameters[name].default
    }
    stored = json.loads(payload.encode(given, "The arguments"), object_hook=_sort_pairs)
    return digest(json.dumps(stored, sort_keys=True))


def _sort_pairs(stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get(payload.TAG) == "dict":
        stored["value"].sort(key=lambda pair: repr(pair[0]))
    return stored


def _names_in(key: str) -> list[str]:
    try:
        fields = [field for _, field, _, _ in Formatter().parse(key) if field is not None]
    except ValueError as error:
        raise ValueError(f"is not a format string: {error}. Write {{{{ for a brace.") from None
    return [re.split(r"[.\[]", field)[0] for field in fields]


def _from_format(key: str, signature: inspect.Signature) -> Maker:
    for name in _names_in(key):
        if not _can_name(signature, name):
            known = signature.parameters
            fix = suggest(name, known) if known else "It takes none, so use a fixed key."
            raise ValueError(f"names {{{name}}}, which is not a parameter of the task. {fix}")
    return lambda call: key.format_map(_by_name(call))


def _from_function(key: Callable[..., object], signature: inspect.Signature) -> Maker:
    """Pass the arguments that the function names; failing that, all of them as for the task."""
    wanted = inspect.signature(key)
    kinds = {parameter.kind for parameter in wanted.parameters.values()}
    named = {name: p for name, p in wanted.parameters.items() if p.kind not in _VARIADIC}
    unknown = [n for n, p in named.items() if p.default is p.empty and not _can_name(signature, n)]
    if not unknown and not kinds & {_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL}:
        takes_all = _Parameter.VAR_KEYWORD in kinds
        return lambda call: key(
            **{name: value for name, value in _by_name(call).items() if takes_all or name in named}
        )
    own = signature.parameters.values()
    try:
        wanted.bind(
            *[None for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD],
            **{p.name: None for p in own if p.kind == p.KEYWORD_ONLY},
        )
    except TypeError:
        names = ", ".join(signature.parameters)
        raise ValueError(f"must take some of the task's parameters ({names}) by name.") from None
    return lambda call: key(*call.args, **call.kwargs)


def _can_name(signature: inspect.Signature, name: str) -> bool:
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
    return name in signature.parameters or (takes_any and name.isidentifier())


def _by_name(call: inspect.BoundArguments) -> Mapping[str, Any]:
    return {**call.arguments, **call.kwargs}
