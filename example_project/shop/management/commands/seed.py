from decimal import Decimal
from itertools import cycle
from typing import Any
from uuid import uuid4

from django.core.management.base import BaseCommand, CommandParser

from shop import newsletter
from shop.checkout import place_order
from shop.tasks import export_orders

CUSTOMERS = ["ada", "ben", "chloe", "dev", "emma", "femi", "greta"]
TOTALS = ["19.90", "7.50", "124.00", "42.35", "64.99"]


class Command(BaseCommand):
    help = "Place some orders, each with its jobs, and start an export and a newsletter."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--orders", type=int, default=40)

    def handle(self, *args: Any, orders: int, **options: Any) -> None:
        for _, customer, total in zip(range(orders), cycle(CUSTOMERS), cycle(TOTALS)):
            place_order(f"{customer}@example.com", Decimal(total))
        export_orders.enqueue(uuid4())
        newsletter.send_to_all()
        self.stdout.write(f"Placed {orders} orders, and started an export and a newsletter.")
