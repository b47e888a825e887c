from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    _TextField = models.TextField[Any, Any]
else:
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
