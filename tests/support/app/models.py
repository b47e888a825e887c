from django.db import models


class Entry(models.Model):
    """A ledger that jobs write to, which shows whether a write happened once."""

    key = models.TextField()
    step = models.IntegerField(default=0)

    def __str__(self):
        return f"{self.key}/{self.step}"
