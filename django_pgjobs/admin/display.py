"""Values as HTML. Whatever came from a row goes through format_html(), which escapes it."""

import json
import signal
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_pgjobs.models import Job, Worker


def badge(kind: str, text: object) -> str:
    return format_html('<span class="pgjobs-badge pgjobs-{}">{}</span>', kind, text)


def link(url: str, text: object) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


def _unbroken(text: str) -> str:
    return format_html('<span class="nowrap">{}</span>', text)


def heartbeat(age: timedelta | None, lease: float | None) -> str | None:
    if age is None or lease is None:
        return None
    seconds = max(age.total_seconds(), 0)
    if seconds < 120:
        text = _("%.1f s ago") % seconds
    elif seconds < 7200:
        text = _("%d min ago") % (seconds // 60)
    else:
        text = _("%d h ago") % (seconds // 3600)
    text = _unbroken(text)
    return format_html("{} {}", text, badge("overdue", _("Overdue"))) if seconds > lease else text


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else _("%g s") % seconds


def progress(stored: str | None) -> str | None:
    if not stored:
        return None
    report = json.loads(stored)
    done, total, message = report["done"], report["total"], report["message"]
    if not total:
        return format_html("{} {}", _number(done), message)
    return format_html(
        '<progress value="{}" max="{}"></progress> {}&nbsp;/&nbsp;{} {}',
        done,
        total,
        _number(done),
        _number(total),
        message,
    )


def _number(value: float) -> str:
    return str(round(value, 2))


def stored_json(start: str | None, size: int | None) -> str | None:
    """Show the start of a document, undecoded: decoding would run the project's codecs."""
    if start is None or size is None:
        return None
    text = format_html('<pre class="pgjobs-text">{}</pre>', start)
    if len(start.encode()) >= size:
        return text
    note = _("Only the start is shown. The whole is %s.") % filesizeformat(size)
    return format_html('{}<span class="quiet">{}</span>', text, note)


def signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({number})"
    except ValueError:
        return str(number)


def time_column(model: type[Job] | type[Worker], name: str) -> Callable[[Any], str | None]:
    """Return a column that shows a time to the second, where Django's stops at the minute."""

    @admin.display(description=getattr(model, name).field.verbose_name, ordering=name)
    def column(row: Any) -> str | None:
        if (value := getattr(row, name)) is None:
            return None
        local = timezone.localtime(value) if timezone.is_aware(value) else value
        return format_html("{} {}", _unbroken(f"{local:%Y-%m-%d}"), f"{local:%H:%M:%S}")

    return staticmethod(column)
