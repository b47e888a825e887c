import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_pgjobs.admin import filters
from django_pgjobs.states import Status
from tests.admin.rows import (
    JOBS,
    SECRET,
    WORKER_ID,
    WORKERS,
    ago,
    copy_job,
    html,
    listed,
    make_job,
    make_worker,
)
from tests.admin.scene import tally


def test_jobs_filter_by_status_queue_and_task(admin_client):
    jobs = {status: make_job(status) for status in Status.values}
    suspect = make_job(losses=2, queue_name="mail", task_name="shop.report")
    assert listed(admin_client, status="ready") == [suspect.pk, jobs.pop("ready").pk]
    for status, job in jobs.items():
        assert listed(admin_client, status=status) == [job.pk]
    assert listed(admin_client, queue_name="mail") == [suspect.pk]
    assert listed(admin_client, task_name="shop.report") == [suspect.pk]
    assert listed(admin_client, task_name="nothing") == []


def test_filters_offer_recent_and_failed_names_and_accept_any(admin_client, monkeypatch):
    monkeypatch.setattr(filters, "SAMPLE", 1)
    old = make_job(queue_name="old")
    make_job("failed", queue_name="broken")
    make_job(queue_name="new")
    tally(60, "succeeded", 1, queue="ran")
    page = html(admin_client, JOBS)
    offered = [f"?queue_name={name}" in page for name in ("old", "broken", "new", "ran")]
    assert offered == [False, True, True, True]
    assert listed(admin_client, queue_name="old") == [old.pk]


def test_search_finds_an_id_a_result_id_or_part_of_a_task_name(admin_client):
    job = make_job(task_name="shop.Make_report")
    make_job()
    for term in (job.pk, f" #{job.pk} ", job.result_id, "make_REP"):
        assert listed(admin_client, q=term) == [job.pk]
    assert listed(admin_client, q=f"{job.pk}-abc") == []


def test_search_finds_a_whole_key(admin_client):
    job = make_job("blocked", concurrency_key="tenant:1")
    make_job("blocked", concurrency_key="tenant:12")
    assert listed(admin_client, q="tenant:1") == [job.pk]


@pytest.mark.parametrize("term", ["9" * 19, "9" * 5000, "-1", "²", "%", "\\", "'; --", "1-"])
def test_an_odd_search_finds_nothing(admin_client, term):
    make_job()
    assert listed(admin_client, q=term) == []


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ({"q": "a\0"}, 200),
        ({"queue_name": "a\0"}, 400),
        ({"worker_id": "\0"}, 400),
        ({"secret__startswith": "5"}, 400),
        ({"arguments_json__regex": "("}, 400),
        ({"batch_id": "x"}, 302),
        ({"exception": "\0"}, 400),
        ({"p": "forged:position"}, 302),
        ({"p": "9" * 40}, 200),
        ({"status": "nonsense"}, 200),
        ({"o": "1.2.3.4.5.6.7.-8.9.99"}, 200),
    ],
)
def test_an_odd_query_string_is_no_server_error(admin_client, query, status):
    make_job()
    assert admin_client.get(JOBS, query).status_code == status


def test_the_list_does_not_show_secrets(admin_client):
    make_job()
    assert SECRET not in html(admin_client, JOBS)


def test_a_heartbeat_is_overdue_past_the_jobs_own_lease(admin_client):
    late = make_job("running", heartbeat=ago(3 * 3600), lease=60)
    patient = make_job("running", heartbeat=ago(3 * 3600), lease=4 * 3600)
    for job in (late, patient):
        page = html(admin_client, JOBS, {"q": job.pk})
        assert "3 h ago" in page
        assert ("Overdue" in page) == (job == late)


def test_a_job_is_listed_with_or_without_its_workers_row(admin_client):
    make_job("running")
    page = html(admin_client, JOBS)
    assert WORKER_ID in page
    assert ">Gone<" in page
    make_worker()
    page = html(admin_client, JOBS)
    assert f"{WORKERS}web_5F1_3A42_3Aabc/change/" in page
    assert ">Gone<" not in page


def job_queries(client):
    with CaptureQueriesContext(connection) as queries:
        html(client, JOBS)
    return [query["sql"] for query in queries if "django_pgjobs_" in query["sql"]]


def test_the_list_makes_a_few_bounded_queries_and_skips_large_columns(admin_client):
    make_worker()
    job = make_job("running", progress_json='{"done":1,"total":2,"message":""}')
    few = job_queries(admin_client)
    copy_job(job, 150)
    many = job_queries(admin_client)
    assert len(many) == len(few)
    for sql in many:
        assert "LIMIT" in sql.rpartition("FROM")[2] or '"id" IN (' in sql
        assert not any(word in sql for word in ("DISTINCT", "arguments_json", "result_json"))
