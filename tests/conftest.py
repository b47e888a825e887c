from pathlib import Path

import pytest

from tests.support import processes, sidelog
from tests.support.waiting import wait_for


@pytest.fixture
def side(tmp_path, monkeypatch):
    monkeypatch.setenv(sidelog.FOLDER_VARIABLE, str(tmp_path))
    return sidelog.SideLog()


@pytest.fixture
def commands(transactional_db, side):
    """Starts commands. Afterwards, no process may be left, and no two copies may have run."""
    started = processes.Commands()
    yield started
    started.close()
    wait_for(lambda: not _processes_of_this_test(), "the test's processes to end")
    side.assert_no_overlap()


def _processes_of_this_test():
    entry = f"{sidelog.FOLDER_VARIABLE}={sidelog.folder()}\0".encode()
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            environment = path.read_bytes()
        except OSError:
            continue
        if entry in environment and b"TEST_SETTINGS=" in environment:
            found.append(path.parent.name)
    return found
