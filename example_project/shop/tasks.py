import csv
import io
import time
from datetime import date
from decimal import Decimal
from uuid import UUID

from django.core.mail import send_mail
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from django_pgjobs import current_job, task
from shop import warehouse
from shop.models import DailySales, ExportPage, Order

ORDERS_PER_PAGE = 5
SECONDS_PER_PAGE = 0.7


@task(queue_name="mail", priority=10, timeout=60)
def send_receipt(order_id: int) -> str:
    order = Order.objects.get(pk=order_id)
    # A job can run again after a crash, so it checks what is already done.
    if order.receipt_sent_at is None:
        send_mail(f"Receipt for {order}", f"You paid {order.total}.", None, [order.email])
        order.receipt_sent_at = timezone.now()
        order.save(update_fields=["receipt_sent_at"])
    return f"Receipt sent to {order.email}"


@task(queue_name="webhooks", retry_on=(ConnectionError,), max_attempts=8, timeout=30)
def notify_warehouse(order_id: int) -> str:
    reference = warehouse.post_order(order_id, current_job().attempt)
    Order.objects.filter(pk=order_id).update(warehouse_reference=reference)
    return reference


@task(atomic=True)
def record_sale(day: date, amount: Decimal) -> None:
    """Adding twice would be wrong, so the write commits together with the job's completion."""
    DailySales.objects.get_or_create(day=day)
    DailySales.objects.filter(day=day).update(revenue=F("revenue") + amount)


@task(queue_name="exports", stall_timeout=30)
def export_orders(export_id: UUID) -> str:
    """Write all orders as pages of CSV. After a crash, carry on from the last page written."""
    job = current_job()
    state = job.state or {"pages": 0, "orders": 0, "last_id": 0}
    orders = Order.objects.order_by("pk")
    while page := list(orders.filter(pk__gt=state["last_id"])[:ORDERS_PER_PAGE]):
        text = _render(page)
        state = {
            "pages": state["pages"] + 1,
            "orders": state["orders"] + len(page),
            "last_id": page[-1].pk,
        }
        # The page and the checkpoint commit together, so no page is skipped or repeated.
        with transaction.atomic():
            ExportPage.objects.create(
                export_id=export_id, number=state["pages"], csv=text, attempt=job.attempt
            )
            job.checkpoint(state)
        job.progress(state["orders"], orders.count(), f"Wrote page {state['pages']}")
    return f"Exported {state['orders']} orders on {state['pages']} pages"


def _render(orders: list[Order]) -> str:
    time.sleep(SECONDS_PER_PAGE)  # Slow enough to watch, and to interrupt.
    text = io.StringIO()
    csv.writer(text).writerows((order.pk, order.email, order.total) for order in orders)
    return text.getvalue()
