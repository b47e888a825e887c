"""Migrate, and enqueue the orders given as JSON on standard input."""

import json
import sys

import django
from django.core.management import call_command


def main() -> None:
    django.setup()
    from chaos.project import tasks
    from django_pgjobs import enqueue_many

    call_command("migrate", verbosity=0)
    enqueue_many(
        getattr(tasks, order["task"])
        .using(**order["options"])
        .prepare(order["key"], *order["args"])
        for order in json.load(sys.stdin)
    )


if __name__ == "__main__":
    main()
