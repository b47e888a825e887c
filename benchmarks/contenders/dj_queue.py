"""dj-queue, a django.tasks backend, with forked workers and LISTEN."""

from typing import Any

from benchmarks.contenders.base import PROCESSES, Command, Contender, Options, Tuning, manage


def settings(options: Options) -> dict[str, Any]:
    worker = {
        "queues": "*",
        "processes": PROCESSES,
        "threads": options.get("threads", 3),
        "prefetch_multiplier": options.get("prefetch", 2),
        "polling_interval": options.get("interval", 0.1),
    }
    backend = {"BACKEND": "dj_queue.backend.DjQueueBackend", "OPTIONS": {"workers": [worker]}}
    return {"TASKS": {"default": backend}}


def workers(options: Options) -> list[Command]:
    return [manage("dj_queue", "--only-work")]


CONTENDER = Contender(
    name="dj-queue",
    module="dj_queue",
    app="dj_queue",
    settings=settings,
    workers=workers,
    count_stored="SELECT count(*) FROM dj_queue_jobs",
    count_succeeded="SELECT count(*) FROM dj_queue_jobs WHERE finished_at IS NOT NULL",
    drain_jobs=3000,
    orm_jobs=2000,
    bulk_jobs=10_000,
    tunings={
        "drain": Tuning(
            best=[{"threads": 4, "prefetch": 32}],
            slower=[
                {"threads": 3, "prefetch": 2},
                {"threads": 1, "prefetch": 64},
                {"threads": 16, "prefetch": 4},
                {"threads": 2, "prefetch": 128},
            ],
        ),
        "orm": Tuning(
            best=[{"threads": 4, "prefetch": 32}],
            slower=[
                {"threads": 3, "prefetch": 2},
                {"threads": 1, "prefetch": 64},
                {"threads": 16, "prefetch": 4},
            ],
        ),
        "enqueue": Tuning(best=[{}], slower=[{"chunk": 1000}]),
        "pickup": Tuning(best=[{"interval": 1}], slower=[{"interval": 0.1}, {"interval": 0.01}]),
    },
)
