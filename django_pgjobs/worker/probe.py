#!/usr/bin/env python3
"""
usage: pgjobs-probe [FILE]

Exit with 0 if the worker that keeps FILE is alive, and with 1 if it is dead or frozen.
FILE defaults to $PGJOBS_PROBE_FILE, which also tells runworkers and reapjobs to keep it.
"""

# Installed as a script of its own, since importing the package would import Django.
# The worker holds a lock on the file, which goes when it dies, and keeps the file's
# modification time in the future, which runs out when it freezes.

import fcntl
import os
import sys
import time

VARIABLE = "PGJOBS_PROBE_FILE"


def trouble(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            late = time.time() - os.fstat(file.fileno()).st_mtime
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return f"The worker that keeps {path} is frozen." if late > 0 else None
    except FileNotFoundError:
        return f"No worker has made {path}. Start it with {VARIABLE} set to that path."
    except OSError as error:
        return f"Cannot read {path}: {error.strerror}."
    return f"The worker that kept {path} has ended."


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(__doc__.strip())
        return 0
    path = arguments[0] if arguments else os.environ.get(VARIABLE)
    if not path or path.startswith("-") or len(arguments) > 1:
        print(__doc__.strip(), file=sys.stderr)
        return 2
    problem = trouble(path)
    print(problem or "The worker is alive.")
    return 1 if problem else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
