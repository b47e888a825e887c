"""Find the declared task that a job's name stands for."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from django_pgjobs.compat import InvalidTask, base
from django_pgjobs.conf import get_config

AnyTask: TypeAlias = "base.Task[..., Any]"

_tasks: dict[str, AnyTask] = {}


def register(task: AnyTask, names: tuple[str, ...]) -> None:
    for name in names:
        # The same path again is a module that was reloaded.
        if (other := _tasks.get(name)) and other.module_path != task.module_path:
            raise InvalidTask(
                f"{task.module_path} and {other.module_path} both use the name {name!r}. "
                "Change the name or alias of one."
            )
    _tasks.update(dict.fromkeys(names, task))


def discover() -> None:
    """Import each app's tasks module, and those in PGJOBS["IMPORTS"]."""
    _import_once(get_config().imports)


@cache
def _import_once(modules: tuple[str, ...]) -> None:
    autodiscover_modules("tasks")
    for module in modules:
        import_module(module)


def find(name: str) -> "AnyTask | None":
    """Return the task of that name. A name never chooses what is imported."""
    if name not in _tasks:
        discover()
    return _tasks.get(name) or find_plain(name)


def find_plain(name: str) -> "AnyTask | None":
    """Django's own @task registers nothing, so look where the path points."""
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if issubclass(type(found), base.Task) and found.module_path == name:  # type: ignore[union-attr]
        return found
    return None


def declared() -> list[AnyTask]:
    """Return each task that django_pgjobs.task has declared so far, once."""
    return [task for name, task in _tasks.items() if name == task.name]


def aliases_of(name: str) -> list[str]:
    return sorted(alias for alias, task in _tasks.items() if alias != name == task.name)


def plain() -> list[AnyTask]:
    """Return the tasks of Django's own decorator in the modules that discover() imports."""
    modules = [f"{app.name}.tasks" for app in apps.get_app_configs()] + [*get_config().imports]
    values = [
        v for name in modules if name in sys.modules for v in vars(sys.modules[name]).values()
    ]
    paths = {value.module_path for value in values if issubclass(type(value), base.Task)}
    found = map(find_plain, sorted(paths))
    return [task for task in found if task and not hasattr(task, "definition")]
