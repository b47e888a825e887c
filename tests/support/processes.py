"""Management commands as real processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from django.db import connection

from tests.support.sidelog import folder
from tests.support.waiting import PATIENCE, wait_for

ROOT = Path(__file__).parents[2]

# Shorter than the defaults, and long enough that a busy machine seldom pauses a job.
INTERVAL = 0.4
LEASE = 2.0
FAST = {"HEARTBEAT_INTERVAL": INTERVAL, "MISSED_HEARTBEATS": 5, "POLL_INTERVAL": 0.1}
# Without the admin and what it needs, a command starts sooner.
BARE = {"INSTALLED_APPS": ["django_pgjobs", "tests.support.app"], "ROOT_URLCONF": None}


def state_of(pid):
    """Return a process's one-letter state, or None if there is none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


def is_gone(pid):
    return state_of(pid) in (None, "Z", "X")


def children_of(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


class Command:
    def __init__(self, argv, env, log):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                argv, cwd=ROOT, env=env, stdout=file, stderr=file, start_new_session=True
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def is_alive(self):
        return self.process.poll() is None

    def wait_for_output(self, text):
        wait_for(lambda: text in self.output, f"{text!r} in the output")

    def wait(self, timeout=PATIENCE):
        return self.process.wait(timeout)

    def send(self, number):
        """Signal the command's own process only."""
        self.process.send_signal(number)

    def send_to_all(self, number):
        """Signal the command and everything under it, as a failing host would."""
        for pid in (self.pid, *descendants_of(self.pid)) if self.is_alive else ():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        self.send_to_all(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """Shut down gracefully, and return the exit status."""
        self.send(signal.SIGTERM)
        return self.wait()

    def executors(self):
        return self._children("django_pgjobs.worker.executor")

    def watchdog(self):
        return next(iter(self._children("watchdog.py")), None)

    def _children(self, text):
        found = []
        for pid in children_of(self.pid):
            with suppress(OSError):
                if text in Path(f"/proc/{pid}/cmdline").read_text():
                    found.append(pid)
        return found


class Commands:
    """Starts commands against the test's database, and kills what is left of them."""

    def __init__(self):
        self.started = []

    def start(self, *args, pgjobs=None, database=None, settings=None, env=None, prefix=()):
        """
        `pgjobs` adds to FAST, `database` changes keys of the default database (such as PORT),
        `settings` replaces whole settings (such as BARE's), and `prefix` goes before the
        interpreter.
        """
        keys = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")
        default = {key: connection.settings_dict[key] for key in keys} | (database or {})
        changed = {"PGJOBS": FAST | (pgjobs or {}), "DATABASES": {"default": default}}
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_SETTINGS": json.dumps(BARE | changed | (settings or {})),
        }
        argv = [*prefix, sys.executable, "-m", "django", *map(str, args)]
        log = folder() / f"{args[0]}-{len(self.started)}.log"
        self.started.append(Command(argv, environment | (env or {}), log))
        return self.started[-1]

    def run(self, *args, status=0, **options):
        """Run a command to its end, check its exit status, and return its output."""
        command = self.start(*args, **options)
        assert command.wait() == status, command.output
        return command.output

    def worker(self, *args, **options):
        """Start runworkers, with one process unless told otherwise, and wait until it serves."""
        command = self.start("runworkers", "--processes", 1, *args, **options)
        command.wait_for_output("is serving")
        return command

    def burst(self, *args, **options):
        return self.run("runworkers", "--burst", "--processes", 1, *args, **options)

    def close(self):
        for command in self.started:
            command.kill()
            # pytest shows this when the test has failed.
            print(f"--- {command.process.args[3:]}\n{command.output[-6000:]}")
