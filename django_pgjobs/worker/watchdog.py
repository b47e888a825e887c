"""
Pause the executors unless the supervisor says, in time, not to. Kill them when it dies.

Run as a script, with nothing but the standard library. Standard input brings lines:
"watch PID MARKER", "forget PID", and "until TIME" on the monotonic clock.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

# In each executor's environment. It finds the subprocesses that left the process group.
MARKER = "PGJOBS_EXECUTOR"


def descendants(executors: Mapping[int, str]) -> list[int] | None:
    """Given markers by pid, return what those executors started, or None without /proc."""
    try:
        # A /proc from another PID namespace would name the wrong processes.
        if os.readlink("/proc/self") != str(os.getpid()):
            return None
    except OSError:
        return None
    entries = [f"{MARKER}={marker}\0".encode() for marker in executors.values()]
    found = []
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - executors.keys():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            environment = file.read()
            if os.getpgid(pid) in executors or any(entry in environment for entry in entries):
                found.append(pid)
    return found


def signal_families(executors: Mapping[int, str], number: int) -> None:
    """Signal executors and everything that they started."""
    for group in executors:
        with suppress(OSError):
            os.killpg(group, number)
    signalled: set[int] = set()
    # Again until none is new, as one may have forked meanwhile.
    while executors and (fresh := set(descendants(executors) or ()) - signalled):
        for pid in fresh:
            with suppress(OSError):
                os.kill(pid, number)
        if number == signal.SIGCONT:
            break
        signalled |= fresh


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    executors: dict[int, str] = {}
    deadline = 0.0
    # Unknown at first: a watchdog before this one may have left them either way.
    paused: bool | None = None
    unread = b""
    while True:
        wait = None if paused or not deadline else max(deadline - time.monotonic(), 0)
        if select.select([sys.stdin], [], [], wait)[0]:
            if not (data := os.read(sys.stdin.fileno(), 65536)):
                signal_families(executors, signal.SIGKILL)
                return
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                match line.decode().split():
                    case ["watch", pid, marker]:
                        executors[int(pid)] = marker
                    case ["forget", pid]:
                        executors.pop(int(pid), None)
                    case ["until", moment]:
                        deadline = float(moment)
        if deadline and (expired := time.monotonic() >= deadline) != paused:
            signal_families(executors, signal.SIGSTOP if expired else signal.SIGCONT)
            paused = expired


if __name__ == "__main__":
    main()
