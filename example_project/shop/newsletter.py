from django_pgjobs import Batch
from shop.models import Customer
from shop.tasks import report_newsletter, send_newsletter


def send_to_all() -> Batch:
    """Send each mail in a job of its own, and tell the staff once all have ended."""
    batch = Batch("Newsletter", on_finish=report_newsletter)
    batch.enqueue(map(send_newsletter.prepare, Customer.objects.values_list("email", flat=True)))
    return batch
