"""A command that imports this notes each task_finished in the side log, by the result's id."""

from django.dispatch import receiver

from django_pgjobs.signals import task_finished
from tests.support.sidelog import note


@receiver(task_finished)
def note_finished(task_result, **kwargs):
    errors = [error.exception_class.__name__ for error in task_result.errors]
    note(f"finished {task_result.id}", "finished", [task_result.status, errors])
