from django.contrib import admin

from shop.models import Customer, DailySales, ExportPage, Order

admin.site.register(
    Order, list_display=["id", "email", "total", "receipt_sent_at", "warehouse_reference"]
)
admin.site.register(Customer, list_display=["email", "spent", "points"])
admin.site.register(DailySales, list_display=["day", "revenue"])
admin.site.register(ExportPage, list_display=["export_id", "number", "attempt"])
