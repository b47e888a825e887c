import django.db.models.deletion
import django.db.models.functions.datetime
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import django_pgjobs.fields


def tune_job_table(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """
    Leave room in each page for HOT heartbeats, and vacuum by the number of dead rows:
    by a share of a large history, the head of the queue would wait far too long.
    """
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE django_pgjobs_job SET (fillfactor = 85, "
            "autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, "
            "autovacuum_analyze_scale_factor = 0.05)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Job",
            fields=[
                # Indexed columns come first, as every update compares each of them.
                ("id", models.BigAutoField(primary_key=True, serialize=False, verbose_name="ID")),
                ("losses", models.IntegerField(db_default=0, verbose_name="losses")),
                ("priority", models.SmallIntegerField(verbose_name="priority")),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("blocked", "Blocked"),
                            ("ready", "Ready"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_collation="C",
                        verbose_name="status",
                    ),
                ),
                ("queue_name", models.TextField(db_collation="C", verbose_name="queue")),
                (
                    "finished_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="finished at"),
                ),
                (
                    "run_after",
                    models.DateTimeField(blank=True, null=True, verbose_name="run after"),
                ),
                (
                    "expires_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="expires at"),
                ),
                ("task_name", models.TextField(db_collation="C", verbose_name="task")),
                ("backend", models.TextField(verbose_name="backend")),
                ("secret", models.TextField(editable=False)),
                (
                    "enqueued_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        verbose_name="enqueued at",
                    ),
                ),
                (
                    "attempted_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last attempted at"),
                ),
                ("token", models.BigIntegerField(editable=False, null=True)),
                (
                    "locked_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="locked at"),
                ),
                (
                    "heartbeat",
                    models.DateTimeField(blank=True, null=True, verbose_name="heartbeat"),
                ),
                (
                    "heartbeat_interval",
                    models.FloatField(blank=True, null=True, verbose_name="heartbeat interval"),
                ),
                ("lease", models.FloatField(blank=True, null=True, verbose_name="lease")),
                ("paused", models.FloatField(blank=True, null=True, verbose_name="time paused")),
                (
                    "suspected_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="suspected at"),
                ),
                (
                    "cancel_requested",
                    models.BooleanField(db_default=False, verbose_name="cancel requested"),
                ),
                ("max_attempts", models.IntegerField(verbose_name="max attempts")),
                ("max_crashes", models.IntegerField(verbose_name="max crashes")),
                ("timeout", models.FloatField(blank=True, null=True, verbose_name="timeout")),
                (
                    "stall_timeout",
                    models.FloatField(blank=True, null=True, verbose_name="stall timeout"),
                ),
                ("stop_grace", models.FloatField(verbose_name="stop grace")),
                ("backoff", models.FloatField(blank=True, null=True, verbose_name="back-off")),
                ("attempts", models.IntegerField(db_default=0, verbose_name="attempts")),
                ("failures", models.IntegerField(db_default=0, verbose_name="attempts spent")),
                ("crashes", models.IntegerField(db_default=0, verbose_name="crashes charged")),
                (
                    "reason",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("error", "Error"),
                            ("timeout", "Timed out"),
                            ("stall", "Stalled"),
                            ("crash", "Crashed"),
                            ("lost", "Worker lost"),
                            ("shutdown", "Worker shut down"),
                            ("interrupted", "Interrupted"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("unknown_task", "Unknown task"),
                        ],
                        db_default="",
                        verbose_name="reason",
                    ),
                ),
                ("message", models.TextField(blank=True, db_default="", verbose_name="message")),
                (
                    "unknown_since",
                    models.DateTimeField(blank=True, null=True, verbose_name="task unknown since"),
                ),
                ("arguments_json", django_pgjobs.fields.JSONTextField(verbose_name="arguments")),
                (
                    "meta_json",
                    django_pgjobs.fields.JSONTextField(blank=True, null=True, verbose_name="meta"),
                ),
                (
                    "result_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="result"
                    ),
                ),
                (
                    "progress_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="progress"
                    ),
                ),
                (
                    "on_failure_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="on failure"
                    ),
                ),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "permissions": [
                    ("requeue_job", "Can requeue job"),
                    ("cancel_job", "Can cancel job"),
                ],
                "default_permissions": ("view", "change", "delete"),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="checkpoint",
                        serialize=False,
                        to="django_pgjobs.job",
                    ),
                ),
                ("state_json", django_pgjobs.fields.JSONTextField(verbose_name="state")),
            ],
            options={
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.TextField(
                        db_collation="C", primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hostname", models.TextField(verbose_name="host name")),
                ("pid", models.IntegerField(verbose_name="process ID")),
                ("queues", models.TextField(blank=True, verbose_name="queues")),
                ("processes", models.IntegerField(verbose_name="processes")),
                ("threads", models.IntegerField(verbose_name="threads")),
                (
                    "started_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        verbose_name="started at",
                    ),
                ),
                (
                    "heartbeat",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        verbose_name="heartbeat",
                    ),
                ),
                ("heartbeat_interval", models.FloatField(verbose_name="heartbeat interval")),
                ("lease", models.FloatField(verbose_name="lease")),
                ("stopping", models.BooleanField(db_default=False, verbose_name="stopping")),
                ("lock_key", models.BigIntegerField(verbose_name="advisory lock")),
                (
                    "lock_server",
                    models.DateTimeField(blank=True, null=True, verbose_name="lock's server"),
                ),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("heartbeat_interval__gt", 0),
                            ("lease__gt", models.F("heartbeat_interval")),
                        ),
                        name="pgjobs_worker_lease",
                    )
                ],
            },
        ),
        migrations.AddField(
            model_name="job",
            name="worker",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="jobs",
                to="django_pgjobs.worker",
                verbose_name="worker",
            ),
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField(verbose_name="number")),
                ("worker_id", models.TextField(verbose_name="worker")),
                ("started_at", models.DateTimeField(verbose_name="started at")),
                ("ended_at", models.DateTimeField(verbose_name="ended at")),
                (
                    "reason",
                    models.TextField(
                        choices=[
                            ("error", "Error"),
                            ("timeout", "Timed out"),
                            ("stall", "Stalled"),
                            ("crash", "Crashed"),
                            ("lost", "Worker lost"),
                            ("shutdown", "Worker shut down"),
                            ("interrupted", "Interrupted"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("unknown_task", "Unknown task"),
                        ],
                        verbose_name="reason",
                    ),
                ),
                ("charged", models.BooleanField(verbose_name="charged")),
                ("exception", models.TextField(verbose_name="exception")),
                ("message", models.TextField(blank=True, verbose_name="message")),
                ("traceback", models.TextField(blank=True, verbose_name="traceback")),
                ("signal", models.SmallIntegerField(blank=True, null=True, verbose_name="signal")),
                (
                    "peak_memory",
                    models.BigIntegerField(
                        blank=True, null=True, verbose_name="peak memory in bytes"
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="history",
                        to="django_pgjobs.job",
                    ),
                ),
            ],
            options={
                "verbose_name": "attempt",
                "verbose_name_plural": "attempts",
                "ordering": ["job_id", "number"],
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(fields=("job", "number"), name="pgjobs_attempt_once"),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "reason__in",
                                [
                                    "error",
                                    "timeout",
                                    "stall",
                                    "crash",
                                    "lost",
                                    "shutdown",
                                    "interrupted",
                                    "cancelled",
                                    "expired",
                                    "unknown_task",
                                ],
                            )
                        ),
                        name="pgjobs_attempt_reason",
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("losses__lt", 2), ("status", "ready")),
                fields=["queue_name", "priority", "id"],
                name="pgjobs_job_ready",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("losses__gte", 2), ("status", "ready")),
                fields=["-priority", "id"],
                name="pgjobs_job_suspect",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "running")), fields=["id"], name="pgjobs_job_running"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "scheduled")),
                fields=["run_after"],
                name="pgjobs_job_scheduled",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("expires_at__isnull", False), ("status__in", ("scheduled", "blocked", "ready"))
                ),
                fields=["expires_at"],
                name="pgjobs_job_expiring",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["status", "finished_at"],
                name="pgjobs_job_finished",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("finished_at", None),
                        ("heartbeat__isnull", False),
                        ("heartbeat_interval__isnull", False),
                        ("lease__isnull", False),
                        ("locked_at__isnull", False),
                        ("status", "running"),
                        ("token__isnull", False),
                        ("worker__isnull", False),
                    ),
                    models.Q(
                        ("heartbeat", None),
                        ("locked_at", None),
                        models.Q(
                            models.Q(
                                ("finished_at__isnull", False),
                                ("status__in", ("succeeded", "failed", "cancelled")),
                            ),
                            models.Q(
                                ("finished_at", None),
                                ("token", None),
                                models.Q(
                                    ("status__in", ["ready", "blocked"]),
                                    models.Q(("run_after__isnull", False), ("status", "scheduled")),
                                    _connector="OR",
                                ),
                            ),
                            _connector="OR",
                        ),
                    ),
                    _connector="OR",
                ),
                name="pgjobs_job_status",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("attempts__gte", 0),
                    ("failures__gte", 0),
                    ("max_attempts__gte", 1),
                    ("max_crashes__gte", 1),
                    ("priority__range", (-100, 100)),
                ),
                name="pgjobs_job_numbers",
            ),
        ),
        migrations.RunPython(
            tune_job_table, migrations.RunPython.noop, hints={"model_name": "job"}
        ),
    ]
