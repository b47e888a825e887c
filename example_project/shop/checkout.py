from decimal import Decimal

from django.db import transaction

from shop.models import Order
from shop.tasks import notify_warehouse, record_sale, send_receipt


@transaction.atomic
def place_order(email: str, total: Decimal) -> str:
    """Save an order with its jobs, all or nothing. Return the id of the receipt's result."""
    order = Order.objects.create(email=email, total=total)
    notify_warehouse.enqueue(order.pk)
    record_sale.enqueue(order.placed_at.date(), total)
    return send_receipt.enqueue(order.pk).id
