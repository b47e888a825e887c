import pytest
from django.contrib.admin.models import LogEntry

from django_pgjobs.models import Job, Schedule
from tests.admin.rows import (
    SCHEDULES,
    act,
    ago,
    html,
    make_job,
    make_schedule,
    page_of,
    text_of,
    told,
)


def test_a_schedule_shows_its_last_and_next_run(admin_client):
    job = make_job("failed")
    make_schedule("a", last_job=job, last_run_at=ago(600), next_run_at=ago(-3.5 * 3600))
    make_schedule("b", expression="", interval=30, last_job_id=job.pk + 1, last_run_at=ago(300))
    page = html(admin_client, SCHEDULES)
    for text in (
        "a Active 0 7 * * * UTC 10 min ago Failed",
        "in 3 h",
        "b Active Every 30 s 5 min ago",
    ):
        assert text in text_of(page)
    assert page_of(job) in page


def test_a_schedule_that_no_worker_declares_is_marked_and_has_no_next_run(admin_client):
    make_schedule("a", seen_at=ago(600), next_run_at=ago(-3.5 * 3600))
    for url in (SCHEDULES, f"{SCHEDULES}a/change/"):
        page = text_of(html(admin_client, url))
        assert "No running worker declares it. The last did 10 min ago." in page
        assert "in 3 h" not in page


def test_pause_and_resume_are_logged_and_return_to_their_page(admin_client):
    schedule = make_schedule("a/b_c")
    base = f"{SCHEDULES}a_2Fb_5Fc"
    assert f"{base}/pause/" in html(admin_client, SCHEDULES)
    assert admin_client.post(f"{base}/pause/", {"_to_list": "Pause"}).url == SCHEDULES
    assert Schedule.objects.get().paused
    assert f"{base}/resume/" in html(admin_client, f"{base}/change/")
    act(admin_client, "pause", [schedule], SCHEDULES)
    assert admin_client.post(f"{base}/resume/").url == f"{base}/change/"
    assert not Schedule.objects.get().paused
    assert [entry.change_message for entry in LogEntry.objects.order_by("pk")] == [
        "Paused.",
        "Resumed.",
    ]


def test_run_now_enqueues_one_run_at_a_time(admin_client):
    schedule = make_schedule()
    assert told(act(admin_client, "run_now", [schedule], SCHEDULES)) == ["Enqueued 1 job."]
    assert (
        "has not finished: shop.report"
        in told(act(admin_client, "run_now", [schedule], SCHEDULES))[-1]
    )
    assert Schedule.objects.get().last_job == Job.objects.get()


@pytest.mark.parametrize(
    ("extra", "allowed"), [([], None), (["pause_schedule"], "pause"), (["run_schedule"], "run_now")]
)
def test_each_button_needs_its_permission(staff, extra, allowed):
    schedule, client = make_schedule("a"), staff("view_schedule", *extra)
    for action in ("pause", "run_now"):
        url = f"{SCHEDULES}a/{action}/"
        assert (url in html(client, SCHEDULES)) == (action == allowed)
        act(client, action, [schedule], SCHEDULES)
        assert client.post(url).status_code == (302 if action == allowed else 403)
    assert Schedule.objects.get().paused == (allowed == "pause")
    assert Job.objects.exists() == (allowed == "run_now")
