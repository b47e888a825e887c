"""With this folder on PYTHONPATH, the standard library lacks what it lacks on Windows."""

import os
import select
import signal
import sys

for module in ("fcntl", "resource", "termios", "pwd", "grp", "pty", "tty", "syslog"):
    sys.modules[module] = None

ON_WINDOWS = ("SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN")
MISSING = {
    os: [
        *("fork", "forkpty", "register_at_fork", "killpg", "setsid", "getsid", "setpgid"),
        *("getpgid", "getpgrp", "getuid", "geteuid", "wait", "wait3", "wait4", "waitid", "pipe2"),
        *("pread", "pwrite", "sched_getaffinity", "getloadavg", "set_blocking"),
        *("O_NOFOLLOW", "O_NONBLOCK", "O_ASYNC"),
    ],
    select: ["poll", "epoll", *(name for name in dir(select) if "POLL" in name)],
    signal: [
        *("alarm", "pause", "setitimer", "pthread_kill", "pthread_sigmask", "siginterrupt"),
        *(name for name in dir(signal) if name.startswith("SIG") and name not in ON_WINDOWS),
    ],
}
for module, names in MISSING.items():
    for name in names:
        vars(module).pop(name, None)
