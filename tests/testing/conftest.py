import pytest

from tests.testing import tasks


@pytest.fixture
def seen(db):
    tasks.seen.clear()
    return tasks.seen
