import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.datetime
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import django_pgjobs.fields
import django_pgjobs.models.workflows


def tune_job_table(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """
    Leave room in each page for its jobs' claims and HOT heartbeats. Vacuum by the number of dead
    rows: by a share of a large history, the head of the queue would wait far too long.
    Leave room in the primary key too, which gains two entries as a job runs.
    """
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE django_pgjobs_job SET (fillfactor = 50, "
            "autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, "
            "autovacuum_analyze_scale_factor = 0.05)"
        )
        schema_editor.execute("ALTER INDEX django_pgjobs_job_pkey SET (fillfactor = 50)")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="JobBatch",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False, verbose_name="ID")),
                ("description", models.TextField(blank=True, verbose_name="description")),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        verbose_name="created at",
                    ),
                ),
                (
                    "cancelled_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="cancelled at"),
                ),
                (
                    "finished_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="finished at"),
                ),
                (
                    "on_success_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="on success"
                    ),
                ),
                (
                    "on_failure_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="on failure"
                    ),
                ),
                (
                    "on_finish_json",
                    django_pgjobs.fields.JSONTextField(
                        blank=True, null=True, verbose_name="on finish"
                    ),
                ),
                ("pruned_succeeded", models.BigIntegerField(db_default=0, editable=False)),
                ("pruned_failed", models.BigIntegerField(db_default=0, editable=False)),
                ("pruned_cancelled", models.BigIntegerField(db_default=0, editable=False)),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "permissions": [("cancel_jobbatch", "Can cancel batch")],
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["finished_at", "id"], name="pgjobs_batch_finished"),
                    models.Index(fields=["created_at"], name="pgjobs_batch_created"),
                ],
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
        migrations.CreateModel(
            name="Job",
            fields=[
                # Indexed columns come first: each update walks the old and the new row up to each of them.
                ("id", models.BigAutoField(primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "enqueued_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        verbose_name="enqueued at",
                    ),
                ),
                ("max_attempts", models.IntegerField(verbose_name="max attempts")),
                ("losses", models.IntegerField(db_default=0, verbose_name="losses")),
                ("priority", models.SmallIntegerField(verbose_name="priority")),
                ("limited", models.BooleanField(db_default=False, verbose_name="limited")),
                (
                    "awaiting",
                    models.BooleanField(db_default=False, verbose_name="awaiting dependencies"),
                ),
                ("awaited", models.BooleanField(db_default=False, editable=False)),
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
                ("twin_key", models.UUIDField(editable=False, null=True)),
                (
                    "batch",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="jobs",
                        to="django_pgjobs.jobbatch",
                        verbose_name="batch",
                    ),
                ),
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
                    "order_key",
                    models.TextField(
                        blank=True, db_collation="C", db_default="", verbose_name="order key"
                    ),
                ),
                (
                    "unique_key",
                    models.TextField(
                        blank=True, db_collation="C", db_default="", verbose_name="unique key"
                    ),
                ),
                (
                    "rate_key",
                    models.TextField(
                        blank=True, db_collation="C", db_default="", verbose_name="rate key"
                    ),
                ),
                (
                    "concurrency_key",
                    models.TextField(
                        blank=True, db_collation="C", db_default="", verbose_name="concurrency key"
                    ),
                ),
                ("token", models.BigIntegerField(editable=False, null=True)),
                ("task_name", models.TextField(db_collation="C", verbose_name="task")),
                ("backend", models.TextField(verbose_name="backend")),
                ("secret", models.TextField(editable=False)),
                (
                    "attempted_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last attempted at"),
                ),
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
                            ("dependency", "Dependency did not succeed"),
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
                (
                    "concurrency_limit",
                    models.IntegerField(blank=True, null=True, verbose_name="concurrency limit"),
                ),
                (
                    "rate_limit",
                    models.IntegerField(blank=True, null=True, verbose_name="rate limit"),
                ),
                (
                    "rate_period",
                    models.FloatField(blank=True, null=True, verbose_name="rate period"),
                ),
                (
                    "debounce_until",
                    models.DateTimeField(
                        blank=True, null=True, verbose_name="pushed back until at most"
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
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
            name="Queue",
            fields=[
                (
                    "name",
                    models.TextField(
                        db_collation="C", primary_key=True, serialize=False, verbose_name="name"
                    ),
                ),
                (
                    "paused_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="paused at"),
                ),
            ],
            options={
                "verbose_name": "queue",
                "verbose_name_plural": "queues",
                "permissions": [("pause_queue", "Can pause and resume queue")],
                "default_permissions": ("view",),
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
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [],
                "constraints": [],
            },
            bases=("django_pgjobs.queue",),
        ),
        migrations.CreateModel(
            name="RateEntry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("key", models.TextField(db_collation="C")),
                ("number", models.BigIntegerField()),
                ("claimed_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["key", "claimed_at", "number"], name="pgjobs_rate_window"),
                    models.Index(fields=["expires_at"], name="pgjobs_rate_expiry"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "name",
                    models.TextField(
                        db_collation="C", primary_key=True, serialize=False, verbose_name="task"
                    ),
                ),
                ("aliases", models.TextField(blank=True, db_default="", verbose_name="aliases")),
                ("expression", models.TextField(blank=True, verbose_name="expression")),
                ("interval", models.FloatField(blank=True, null=True, verbose_name="interval")),
                ("time_zone", models.TextField(verbose_name="time zone")),
                ("catch_up", models.IntegerField(verbose_name="missed ticks to catch up")),
                ("overlap", models.BooleanField(verbose_name="runs may overlap")),
                ("job_json", django_pgjobs.fields.JSONTextField(verbose_name="job")),
                ("paused", models.BooleanField(db_default=False, verbose_name="paused")),
                ("next_run_at", models.DateTimeField(verbose_name="next run")),
                (
                    "last_run_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last run"),
                ),
                ("declared_by", models.TextField(verbose_name="declared by")),
                ("seen_at", models.DateTimeField(verbose_name="last declared at")),
                (
                    "last_job",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_pgjobs.job",
                        verbose_name="last job",
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "permissions": [
                    ("pause_schedule", "Can pause and resume schedule"),
                    ("run_schedule", "Can run schedule now"),
                ],
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("start", models.DateTimeField()),
                ("span", models.IntegerField()),
                ("queue_name", models.TextField(db_collation="C")),
                ("task_name", models.TextField(db_collation="C")),
                ("outcome", models.TextField(db_collation="C")),
                ("reason", models.TextField(blank=True, db_collation="C")),
                ("count", models.BigIntegerField()),
                ("durations", django_pgjobs.fields.CountsField()),
                (
                    "duration_count",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.expressions.RawSQL(
                            "durations[1] + durations[2] + durations[3] + durations[4] + durations[5] + durations[6] + durations[7] + durations[8] + durations[9] + durations[10] + durations[11] + durations[12] + durations[13]",
                            (),
                        ),
                        output_field=models.BigIntegerField(),
                    ),
                ),
                ("duration_sum", models.DecimalField(decimal_places=6, max_digits=30)),
                ("waits", django_pgjobs.fields.CountsField()),
                (
                    "wait_count",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.expressions.RawSQL(
                            "waits[1] + waits[2] + waits[3] + waits[4] + waits[5] + waits[6] + waits[7] + waits[8] + waits[9] + waits[10] + waits[11] + waits[12] + waits[13]",
                            (),
                        ),
                        output_field=models.BigIntegerField(),
                    ),
                ),
                ("wait_sum", models.DecimalField(decimal_places=6, max_digits=30)),
                ("wait_max", models.FloatField()),
            ],
            options={
                "verbose_name": "tally",
                "verbose_name_plural": "tallies",
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["span", "start"], name="pgjobs_tally_period")],
            },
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
                            ("dependency", "Dependency did not succeed"),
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
                                    "dependency",
                                ],
                            )
                        ),
                        name="pgjobs_attempt_reason",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("due", "Waiting"),
                            ("waiting", "Waiting"),
                            ("met", "Succeeded"),
                            ("broken", "Did not succeed"),
                        ],
                        db_collation="C",
                        verbose_name="state",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dependencies",
                        to="django_pgjobs.job",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django_pgjobs.models.workflows.tell_dependents,
                        related_name="dependents",
                        to="django_pgjobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["job", "state"], name="pgjobs_dependency_job"),
                    models.Index(fields=["parent", "state"], name="pgjobs_dependency_parent"),
                    models.Index(
                        condition=models.Q(("state__in", ["due", "waiting"])),
                        fields=["state", "id"],
                        name="pgjobs_dependency_open",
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
                fields=["run_after", "id"],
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
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("max_attempts__gte", 1), ("status", "cancelled")),
                fields=["enqueued_at", "id"],
                name="pgjobs_job_cancelled",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("limited", True), ("awaiting", False), ("status", "blocked")),
                fields=[
                    "queue_name",
                    "rate_key",
                    "concurrency_key",
                    "order_key",
                    "-priority",
                    "id",
                ],
                name="pgjobs_job_gated",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("max_attempts__gte", 1), ("awaiting", True), ("status", "blocked")
                ),
                fields=["queue_name", "priority", "id"],
                name="pgjobs_job_awaiting",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("limited", True), ("status", "running")),
                fields=["unique_key"],
                name="pgjobs_job_holding",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at", None), ("order_key__gt", "")),
                fields=["order_key", "id"],
                name="pgjobs_job_ordered",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("awaited", True), ("status__in", ("succeeded", "failed", "cancelled"))
                ),
                fields=["finished_at"],
                name="pgjobs_job_awaited",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("batch__isnull", False)),
                fields=["batch", "status", "id"],
                name="pgjobs_job_batch",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("twin_key__isnull", False)),
                fields=("twin_key",),
                name="pgjobs_job_twin",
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
                                    models.Q(
                                        ("awaiting", False), ("limited", False), ("status", "ready")
                                    ),
                                    models.Q(
                                        ("status", "blocked"),
                                        models.Q(
                                            ("limited", True), ("awaiting", True), _connector="OR"
                                        ),
                                    ),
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
