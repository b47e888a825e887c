"""django-ox, a django.tasks backend that polls."""

from typing import Any

from benchmarks.contenders.base import PROCESSES, Command, Contender, Options, Tuning, manage


def settings(options: Options) -> dict[str, Any]:
    return {"TASKS": {"default": {"BACKEND": "django_ox.backend.OxBackend"}}}


def workers(options: Options) -> list[Command]:
    flags = [f"--{name}={value}" for name, value in options.items()]
    return [manage("ox_worker", "--verbosity=0", *flags)] * PROCESSES


CONTENDER = Contender(
    name="django-ox",
    module="django_ox",
    app="django_ox",
    settings=settings,
    workers=workers,
    count_stored="SELECT count(*) FROM django_ox_oxtask",
    count_succeeded="SELECT count(*) FROM django_ox_oxtask WHERE status = 'SUCCESSFUL'",
    drain_jobs=2000,
    orm_jobs=1500,
    bulk_jobs=10_000,
    tunings={
        "drain": Tuning(
            best=[{"concurrency": 4}],
            slower=[{"concurrency": 1}, {"concurrency": 2}, {"concurrency": 16}],
        ),
        "orm": Tuning(best=[{"concurrency": 4}], slower=[{"concurrency": 1}, {"concurrency": 16}]),
        "enqueue": Tuning(best=[{}], slower=[{"chunk": 1000}]),
        "pickup": Tuning(
            best=[{"interval": 0.01}], slower=[{"interval": 0.1}, {"interval": 0.001}]
        ),
    },
)
