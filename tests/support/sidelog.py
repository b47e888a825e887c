"""A file that jobs write to, so that a repeat or an overlap shows whatever the job table says."""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from django_pgjobs import current_job
from tests.support.waiting import wait_for

FOLDER_VARIABLE = "TEST_FOLDER"


class Event(NamedTuple):
    key: str
    what: str
    job: str
    attempt: int
    pid: int
    # On the monotonic clock, which all processes share.
    at: float
    detail: object


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


def note(key, what, detail=None):
    job = current_job()
    event = Event(key, what, job.id, job.attempt, os.getpid(), time.monotonic(), detail)
    fd = os.open(folder() / "side.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(fd, json.dumps(event).encode() + b"\n")
    finally:
        os.close(fd)


def is_open(gate):
    return (folder() / f"gate-{gate}").exists()


def tick_until_open(key):
    while not is_open(key):
        note(key, "tick")
        time.sleep(0.02)


class SideLog:
    """The test's side: read events, and open the gates that jobs wait at."""

    def events(self, key=None, what=None):
        path = folder() / "side.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        events = (Event(*json.loads(line)) for line in lines)
        return [e for e in events if key in (None, e.key) and what in (None, e.what)]

    def starts(self, key=None):
        return self.events(key, "start")

    def wait(self, key, what="start", count=1):
        """Wait for the count-th such event, and return it."""
        found = wait_for(lambda: self.events(key, what)[count - 1 :], f"{what} {count} of {key}")
        return found[0]

    def open(self, gate):
        (folder() / f"gate-{gate}").touch()

    def assert_no_overlap(self):
        """A test that thaws a stale copy on purpose gives each attempt a key of its own."""
        latest = {}
        for event in sorted(self.events(), key=lambda event: event.at):
            name = event.job, event.key
            assert event.attempt >= latest.get(name, 0), f"two copies ran at once: {event}"
            latest[name] = event.attempt
