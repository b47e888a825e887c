"""Page through millions of jobs without counting them."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib.admin.views.main import ORDER_VAR, ChangeList
from django.core.paginator import Paginator
from django.db.models import QuerySet

if TYPE_CHECKING:
    _Paginator = Paginator[Any]
else:
    _Paginator = Paginator

EXACT_UP_TO = 10_000


def count_or_estimate(rows: QuerySet[Any]) -> int:
    """Count up to EXACT_UP_TO. Beyond it, return the planner's guess."""
    keys = rows.order_by().values("pk")
    counted = keys[: EXACT_UP_TO + 1].count()
    if counted <= EXACT_UP_TO:
        return counted
    plan = json.loads(keys.explain(format="json"))[0]["Plan"]
    return max(counted, int(plan["Plan Rows"]))


class EstimatingPaginator(_Paginator):
    """Has pages only as far as it counted: later ones may not exist, and their OFFSET is slow."""

    @cached_property
    def count(self) -> int:
        assert isinstance(self.object_list, QuerySet)
        return count_or_estimate(self.object_list)

    @cached_property
    def num_pages(self) -> int:
        return max(1, -(-min(self.count, EXACT_UP_TO) // self.per_page))


class JobList(ChangeList):
    @property
    def is_estimate(self) -> bool:
        return self.result_count > EXACT_UP_TO

    @property
    def older_url(self) -> str | None:
        """On the last page of a list that goes on, the address of its continuation."""
        rows = list(self.result_list)
        if not rows or self.page_num < self.paginator.num_pages or ORDER_VAR in self.params:
            return None
        return self.get_query_string({"id__lt": rows[-1].pk}) if self.is_estimate else None
