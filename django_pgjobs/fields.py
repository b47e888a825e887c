from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
    _TextField = models.TextField[Any, Any]
else:
    _Field = models.Field
    _TextField = models.TextField


class JSONTextField(_TextField):
    """
    A json column, read and written as its text.

    JSONField's jsonb would reorder keys, turn 1e16 into an integer and refuse NUL.
    """

    def db_type(self, connection: Any) -> str:
        return "json"

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        # Keeps psycopg from parsing it, and gives DISTINCT a type that it can compare.
        return f"({sql})::text", params


class CountsField(_Field):
    """A list of integers. ArrayField would need django.contrib.postgres in INSTALLED_APPS."""

    def db_type(self, connection: Any) -> str:
        return "bigint[]"
