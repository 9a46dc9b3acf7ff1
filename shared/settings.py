"""Deployment settings, from NIGHTROUNDS_* environment variables."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from shared.problems import Refused


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NIGHTROUNDS_", env_ignore_empty=True, extra="ignore")

    home: Path = Field(default_factory=lambda: Path.home() / ".nightrounds")
    url: str = "http://127.0.0.1:8750"
    token: SecretStr | None = None
    connections: Path | None = None

    database_url: SecretStr | None = None
    amqp_url: SecretStr | None = None
    smtp_url: SecretStr | None = None
    mail_from: str = "nightrounds@localhost"
    notify: str = ""
    admin_token: SecretStr | None = None
    listen: str = "127.0.0.1:8750"
    warehouse_reader: str | None = None

    lease_seconds: float = 15
    sweep_seconds: float = 5
    max_attempts: int = 5
    retry_seconds: float = 2
    publish_deadline_seconds: float = 900
    export_memory_mb: int = Field(default=512, ge=128)
    keep_releases: int = Field(default=3, ge=2)

    @classmethod
    def load(cls) -> "Settings":
        """The environment, over what a running local stack wrote down."""
        return cls(_env_file=cls().stack_file)

    @property
    def stack_file(self) -> Path:
        return self.home / "stack.env"

    @property
    def connections_file(self) -> Path:
        return self.connections or self.home / "connections.yml"

    @property
    def fallback_recipients(self) -> tuple[str, ...]:
        """Who is mailed for a pipeline that names nobody."""
        return tuple(self.notify.replace(",", " ").split())

    def require(self, name: str) -> str:
        """The value of a secret setting that the caller cannot do without."""
        secret: SecretStr | None = getattr(self, name)
        if secret is None:
            raise Refused(
                f"NIGHTROUNDS_{name.upper()} is not set, and no local stack is up (nightrounds up)."
            )
        return secret.get_secret_value()
