import pytest

from tests.support.store import control_connection


@pytest.fixture
def control(transactional_db):
    with control_connection() as db:
        yield db
