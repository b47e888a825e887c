"""What a worker with nothing to do costs the machine and the database."""

import re
import time

import psutil

from benchmarks.heat import Heat
from benchmarks.race import Race
from benchmarks.results import Result, Target

SECONDS = 20
SETTLE = 3
CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
      AND pid <> pg_backend_pid()
"""
# The server logs a simple query as "statement" and an extended one as "execute".
STATEMENT = re.compile(r"LOG:  (?:statement|execute [^:]+): ")
OPENING, CLOSING = "SELECT 'idle window opens'", "SELECT 'idle window closes'"


def run(race: Race) -> Result:
    """Watch one long window whatever ``--heats`` says: CPU time is counted in coarse ticks."""
    with race.heat() as heat:
        heat.fill("noop", 1)
        database = heat.sql("SELECT current_database()")
        heat.sql(f"ALTER DATABASE {database} SET log_statement = 'all'")
        with heat.workers() as workers:
            heat.wait_for_jobs(workers, 1)
            time.sleep(SETTLE)
            processes = workers.processes()
            connections = heat.sql(CONNECTIONS)

            heat.sql(OPENING)
            started, used = time.monotonic(), _cpu_seconds(processes)
            time.sleep(max(5, SECONDS * race.scale))
            workers.check_alive()
            seconds, used = time.monotonic() - started, _cpu_seconds(processes) - used
            heat.sql(CLOSING)

            connections = max(connections, heat.sql(CONNECTIONS))
        statements = _logged_statements(heat)

    rate = None if statements is None else statements / seconds
    return Result(
        targets=[
            Target("connections", connections, "<=", 1, ""),
            Target(
                f"share of a core, {len(processes)} processes", 100 * used / seconds, "<", 1, "%"
            ),
            Target("statements a second", rate, "<=", 10, ""),
        ],
        details={"window_seconds": seconds, "cpu_seconds": used, "statements": statements},
    )


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def _logged_statements(heat: Heat) -> int | None:
    """Count from the server's log, which SQL can read only if logging_collector is on."""
    log = heat.sql("SELECT pg_read_file(pg_current_logfile())") or ""
    _, opened, rest = log.rpartition(OPENING)
    window, closed, _ = rest.partition(CLOSING)
    # The window ends inside the closing marker's own line.
    return len(STATEMENT.findall(window)) - 1 if opened and closed else None
