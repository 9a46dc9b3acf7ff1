"""What can be said of `--containers` without Docker."""

import pytest
import yaml

from tests.containers import POSTGRES_IMAGE, RABBITMQ_IMAGE, ContainerStack
from tests.harness import REPOSITORY


def test_a_test_that_controls_a_contained_server_is_skipped(tmp_path):
    stack = ContainerStack(tmp_path / "home", {})
    for need in (stack.postgres.stop, stack.rabbitmq.stop, lambda: stack.rabbitmq.daemon):
        with pytest.raises(pytest.skip.Exception, match="own server programs"):
            need()
    stack.destroy()
    assert not stack.home.exists()


def test_the_images_are_those_of_the_compose_file():
    services = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]
    assert (services["postgres"]["image"], services["rabbitmq"]["image"]) == (POSTGRES_IMAGE, RABBITMQ_IMAGE)
