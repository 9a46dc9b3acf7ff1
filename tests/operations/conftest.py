import pytest

from tests.operations.deployed import Deployed


@pytest.fixture
def deployed(servers, tmp_path):
    """A new deployment's servers, and none of its services."""
    deployed = Deployed(servers, tmp_path / "home")
    try:
        deployed.create_postgres()
        yield deployed
    finally:
        deployed.destroy()
