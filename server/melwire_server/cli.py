"""`melwire serve`. Each option defaults to None, so that `Settings` can apply its MELWIRE_* variable or default."""

from pathlib import Path
from typing import Annotated

from typer import Option

from melwire.extras import require_extra
from melwire_server import defaults


def run_server(
    host: Annotated[str | None, Option(help=f"The address to listen on. [{defaults.HOST}]")] = None,
    port: Annotated[int | None, Option(help=f"The HTTP and WebSocket port. [{defaults.PORT}]")] = None,
    grpc_port: Annotated[int | None, Option(help=f"The gRPC port. [{defaults.GRPC_PORT}]")] = None,
    rtp: Annotated[bool | None, Option("--rtp", help="Accept RFC 3557 over unencrypted RTP.")] = None,
    rtp_ports: Annotated[
        str | None, Option(metavar="LOW-HIGH", help="UDP ports for RTP sessions. [49152-65535]")
    ] = None,
    vosk_port: Annotated[int | None, Option(help="Serve Vosk's WebSocket protocol on this port, usually 2700.")] = None,
    wyoming_port: Annotated[int | None, Option(help="Serve Wyoming on this port, usually 10300.")] = None,
    zeroconf: Annotated[bool | None, Option("--zeroconf", help="Announce the Wyoming port over mDNS.")] = None,
    api_key: Annotated[
        list[str] | None,
        Option(help="An API key to accept; repeatable. MELWIRE_API_KEY keeps it out of the process list."),
    ] = None,
    allow_anonymous: Annotated[
        bool | None, Option("--allow-anonymous", help="Listen beyond loopback without an API key.")
    ] = None,
    allow_plaintext: Annotated[
        bool | None, Option("--allow-plaintext", help="Listen beyond loopback without TLS.")
    ] = None,
    allowed_origin: Annotated[
        list[str] | None, Option(help="Another origin whose web pages may connect; repeatable.")
    ] = None,
    allowed_network: Annotated[
        list[str] | None, Option(metavar="CIDR", help="A network that may use the Vosk and Wyoming ports; repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate chain for the HTTP and gRPC ports.")] = None,
    tls_key: Annotated[Path | None, Option(help="The PEM private key of --tls-cert.")] = None,
    backend: Annotated[str | None, Option(help=f"The recognition backend. [{defaults.BACKEND}]")] = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="The server that --backend rtp forwards to.")] = None,
    upstream_key: Annotated[str | None, Option(help="The API key of --upstream.")] = None,
    model: Annotated[
        str | None, Option(help=f"A Hugging Face model name or a directory. [{defaults.DEFAULT_MODEL}]")
    ] = None,
    cache_dir: Annotated[Path | None, Option(help="The directory of the converted model.")] = None,
    tables: Annotated[
        list[Path] | None, Option(help="A directory of additional tables and their feature adapters; repeatable.")
    ] = None,
    workers: Annotated[int | None, Option(help="Recognizer threads. [one for each usable core]")] = None,
    pause_ms: Annotated[
        int | None, Option(help=f"The trailing silence that ends a live utterance. [{defaults.PAUSE_MS}]")
    ] = None,
    partial_ms: Annotated[
        int | None, Option(help=f"The minimum audio between a stream's partials. [{defaults.PARTIAL_MS}]")
    ] = None,
    sink: Annotated[Path | None, Option(help="Append each final to this file, as a line of JSON.")] = None,
    max_streams: Annotated[int | None, Option(help=f"Open streams, talking or not. [{defaults.MAX_STREAMS}]")] = None,
    max_talkers: Annotated[int | None, Option(help="Concurrent live talkers. [from the measured RTFx]")] = None,
    max_audio_connections: Annotated[
        int | None,
        Option(help=f"Connections on the Vosk and Wyoming ports together. [{defaults.MAX_AUDIO_CONNECTIONS}]"),
    ] = None,
    max_upload_mb: Annotated[
        int | None, Option(help=f"The maximum size of an upload. [{defaults.MAX_UPLOAD_MB}]")
    ] = None,
    max_upload_hours: Annotated[
        float | None, Option(help=f"The maximum duration of an upload. [{defaults.MAX_UPLOAD_HOURS}]")
    ] = None,
    idle_seconds: Annotated[
        float | None, Option(help=f"End a stream that sends nothing for this long. [{defaults.IDLE_SECONDS}]")
    ] = None,
    drain_notice_seconds: Annotated[
        float | None,
        Option(help=f"After SIGTERM, fail readiness but keep serving for this long. [{defaults.DRAIN_NOTICE_SECONDS}]"),
    ] = None,
    drain_seconds: Annotated[
        float | None, Option(help=f"Then give open streams this long to finish. [{defaults.DRAIN_SECONDS}]")
    ] = None,
    log_format: Annotated[str | None, Option(help=f"text or json. [{defaults.LOG_FORMAT}]")] = None,
) -> None:
    """Run the service. Each option is also a variable: --grpc-port is MELWIRE_GRPC_PORT."""
    options = dict(locals())
    with require_extra("server", "melwire serve"):
        from melwire_server.logs import configure_logging
        from melwire_server.server import serve_until_signal
        from melwire_server.settings import Settings

    settings = Settings.from_options(**options)
    configure_logging(settings.log_format)
    serve_until_signal(settings)
