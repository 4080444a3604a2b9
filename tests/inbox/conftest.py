import pytest

from tests.inbox.mail import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
