"""A command that imports this logs a line from a task_finished receiver."""

import logging

from django.dispatch import receiver

from django_pgjobs.signals import task_finished


@receiver(task_finished)
def log_finished(**kwargs):
    logging.getLogger("shop").info("finished")
