"""What the pages for jobs and for workers share."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest
from django.urls import reverse

if TYPE_CHECKING:
    # Any, because the rows carry annotations that their models do not declare.
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin


class ReadOnlyAdmin(_ModelAdmin):
    """An admin with no form to save, for rows that have a heartbeat."""

    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    # What the list's query string may filter on.
    allowed_lookups: tuple[str, ...] = ()

    class Media:
        css = {"all": ["django_pgjobs/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Saving a row as it was read would undo whatever a worker has done since.
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup in self.allowed_lookups and "\0" not in value

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # By the database's clock, as the reaper judges it.
        age = Now() - F("heartbeat")
        rows: QuerySet[Any] = super().get_queryset(request).annotate(heartbeat_age=age)
        return rows

    def get_object(
        self, request: HttpRequest, object_id: str, from_field: str | None = None
    ) -> Any:
        return None if "\0" in object_id else super().get_object(request, object_id, from_field)

    def url(self, page: str, *keys: object) -> str:
        """Return the address of one of this app's pages, such as "job_change", on this site."""
        return reverse(
            f"admin:django_pgjobs_{page}",
            args=[quote(str(key)) for key in keys],
            current_app=self.admin_site.name,
        )
