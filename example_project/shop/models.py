from django.db import models


class Order(models.Model):
    email = models.EmailField()
    total = models.DecimalField(max_digits=8, decimal_places=2)
    placed_at = models.DateTimeField(auto_now_add=True)
    receipt_sent_at = models.DateTimeField(null=True, blank=True)
    warehouse_reference = models.CharField(max_length=20, blank=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class Customer(models.Model):
    email = models.EmailField(unique=True)
    spent = models.DecimalField(max_digits=12, decimal_places=2, default=0)
    points = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return self.email


class DailySales(models.Model):
    day = models.DateField(unique=True)
    revenue = models.DecimalField(max_digits=12, decimal_places=2, default=0)

    class Meta:
        verbose_name_plural = "daily sales"

    def __str__(self) -> str:
        return f"Sales of {self.day}"


class ExportPage(models.Model):
    export_id = models.UUIDField()
    number = models.PositiveIntegerField()
    csv = models.TextField()
    attempt = models.PositiveIntegerField(help_text="The attempt of the job that wrote this page.")

    def __str__(self) -> str:
        return f"Page {self.number} of export {self.export_id}"
