"""Find what makes jobs late. Nothing here changes anything."""

from django_pgjobs.doctor import access, vacuum, work
from django_pgjobs.doctor.finding import Finding
from django_pgjobs.store.db import DjangoDatabase


def examine(db: DjangoDatabase) -> list[Finding]:
    return [*work.examine(db), *vacuum.examine(db), *access.examine(db)]
