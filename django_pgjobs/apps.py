from django.apps import AppConfig
from django.core.checks import register
from django.utils.translation import gettext_lazy as _

from django_pgjobs import checks, results, signals


class PgJobsConfig(AppConfig):
    name = "django_pgjobs"
    verbose_name = _("Background jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        register(checks.check_setup, "pgjobs")
        register(checks.check_tasks, "pgjobs")
        signals.jobs_ended.connect(results.send_finished)
