"""The server's options. Each is a flag of `melwire serve` and a MELWIRE_* variable; docs/server.md lists them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from melwire import wire
from melwire.errors import UsageError
from melwire.transports.endpoint import is_loopback
from melwire_server import defaults
from melwire_server.cpu_limits import count_usable_cores

MAX_WORKERS = 8192  # the most CPUs that Linux supports


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _normalize_origin(origin: str) -> str:
    """Browsers send an origin in lower case, and without a trailing slash."""
    return origin.lower().removesuffix("/")


Origin = Annotated[str, AfterValidator(_normalize_origin)]
COMMA_SEPARATED = BeforeValidator(_split_commas)
Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MELWIRE_", env_ignore_empty=True, frozen=True)

    host: str = defaults.HOST
    port: Port = defaults.PORT
    grpc_port: Port = defaults.GRPC_PORT
    rtp: bool = False
    rtp_ports: str = Field("", pattern=r"^(\d{1,5}-\d{1,5})?$")
    vosk_port: Port | None = None
    wyoming_port: Port | None = None
    zeroconf: bool = False

    api_key: Annotated[list[str], NoDecode, COMMA_SEPARATED] = Field([], repr=False)
    allow_anonymous: bool = False
    allow_plaintext: bool = False
    allowed_origin: Annotated[list[Origin], NoDecode, COMMA_SEPARATED] = []
    allowed_network: Annotated[list[IPvAnyNetwork], NoDecode, COMMA_SEPARATED] = []
    tls_cert: Path | None = None
    tls_key: Path | None = None

    backend: str = defaults.BACKEND
    upstream: str = ""
    upstream_key: str = Field("", repr=False)
    model: str = defaults.DEFAULT_MODEL
    cache_dir: Path | None = None
    tables: Annotated[list[Path], NoDecode, COMMA_SEPARATED] = []
    workers: int = Field(default_factory=count_usable_cores, ge=1, le=MAX_WORKERS)
    pause_ms: int = Field(defaults.PAUSE_MS, ge=wire.MIN_PAUSE_MS, le=wire.MAX_PAUSE_MS)
    partial_ms: int = Field(defaults.PARTIAL_MS, ge=50)
    sink: Path | None = None

    max_streams: int = Field(defaults.MAX_STREAMS, ge=1)
    max_talkers: int | None = Field(None, ge=1)
    max_audio_connections: int = Field(defaults.MAX_AUDIO_CONNECTIONS, ge=1)
    max_upload_mb: int = Field(defaults.MAX_UPLOAD_MB, ge=1)
    max_upload_hours: float = Field(defaults.MAX_UPLOAD_HOURS, gt=0)
    idle_seconds: float = Field(defaults.IDLE_SECONDS, gt=0)
    drain_notice_seconds: float = Field(defaults.DRAIN_NOTICE_SECONDS, ge=0)
    drain_seconds: float = Field(defaults.DRAIN_SECONDS, ge=0)
    log_format: Literal["text", "json"] = defaults.LOG_FORMAT

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        if is_loopback(self.host):
            return self
        if not (self.api_key or self.allow_anonymous):
            raise ValueError(f"listening on {self.host} needs a key: set MELWIRE_API_KEY, or pass --allow-anonymous")
        ports = {"--vosk-port": self.vosk_port, "--wyoming-port": self.wyoming_port}
        keyless_flags = [flag for flag, port in ports.items() if port is not None]
        if keyless_flags and not self.allowed_network:
            raise ValueError("Vosk and Wyoming cannot carry a key, so beyond loopback they need --allowed-network")
        if self.allow_plaintext:
            return self
        if unencrypted_flags := keyless_flags + ["--rtp"] * self.rtp:
            raise ValueError(
                f"speech on {' and '.join(unencrypted_flags)} is never encrypted, "
                f"so listening on {self.host} needs --allow-plaintext"
            )
        if not self.tls_cert:
            raise ValueError(
                f"listening on {self.host} needs TLS: pass --tls-cert and --tls-key, "
                "or --allow-plaintext behind a TLS proxy or on a trusted network"
            )
        return self

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Options that are not None override the environment, which overrides the defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value not in (None, [], ())})
        except ValidationError as error:
            first_error = error.errors()[0]
            name = str(first_error["loc"][0]) if first_error["loc"] else ""
            prefix = f"--{name.replace('_', '-')} (MELWIRE_{name.upper()}): " if name else ""
            raise UsageError(prefix + first_error["msg"].removeprefix("Value error, ")) from error
