"""Tasks that know only Django's framework, as a third-party app's would."""

from django_pgjobs.compat import base


class Declined(Exception):
    pass


def summary(result):
    """Return everything about a result that should not depend on its backend."""
    moments = ("enqueued_at", "started_at", "last_attempted_at", "finished_at")
    times = [getattr(result, name) for name in moments if getattr(result, name)]
    task = result.task
    return {
        "task": [task.module_path, task.name, task.priority, task.queue_name, task.takes_context],
        "call": [result.args, result.kwargs],
        "backend": result.backend,
        "status": result.status.value,
        "attempts": [result.attempts, len(result.worker_ids)],
        "is_finished": result.is_finished,
        "moments": [name for name in moments if getattr(result, name)],
        "in_order": times == sorted(times),
        "value": result.return_value if result.status == "SUCCESSFUL" else None,
        "errors": [
            [error.exception_class.__name__, error.traceback.splitlines()[-1]]
            for error in result.errors
        ],
    }


@base.task
def add(a, b=0):
    return a + b


@base.task
def nothing():
    pass


@base.task(priority=7)
def nested(value):
    return {"got": value, "pair": (1, 2)}


@base.task
async def async_add(a, b):
    return a + b


@base.task
def decline():
    raise Declined("no funds")


@base.task
async def async_decline():
    raise KeyError("card")


@base.task
def leave():
    raise SystemExit(3)


@base.task(takes_context=True)
def introspect(context, value):
    return {"attempt": context.attempt, "result": summary(context.task_result)}
