import pytest

from tests.canaries.ward import Ward


@pytest.fixture
def ward(project):
    return Ward(project)
