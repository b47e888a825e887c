"""What a project can plug in: a codec, middleware and routers."""

from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal

from tests.support.sidelog import note

tenant = ContextVar("tenant", default=None)


@dataclass
class Money:
    amount: Decimal
    currency: str


class MoneyCodec:
    type = Money

    def encode(self, value):
        return [value.amount, value.currency]

    def decode(self, stored):
        return Money(*stored)


class Tenancy:
    def on_enqueue(self, meta):
        meta.setdefault("tenant", tenant.get())

    @contextmanager
    def around(self, job):
        token = tenant.set(job.meta.get("tenant"))
        try:
            yield
        finally:
            tenant.reset(token)


class Outer:
    @contextmanager
    def around(self, job):
        name = type(self).__name__
        note(job.id, "around", f"enter {name}")
        if job.meta.get("refused_by") == name:
            raise PermissionError(name)
        try:
            yield
        except Exception as error:
            note(job.id, "around", f"{name} saw {type(error).__name__}")
            raise
        note(job.id, "around", f"leave {name}")


class Inner(Outer):
    pass


class ReadFromReplica:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"


class JobsApart:
    def db_for_write(self, model, **hints):
        return "jobs" if model._meta.app_label == "django_pgjobs" else None

    db_for_read = db_for_write
