"""Options that several commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

Servers = Annotated[
    list[str] | None,
    Option(
        "--server",
        metavar="URL",
        help="grpc://, grpcs://, ws://, wss://, rtp:// or rtp+https://, then host:port. Repeat it for fail-over. "
        "Without it, a server is started for this command.",
    ),
]
ProfileName = Annotated[
    str,
    Option("--profile", metavar="NAME", help="es201108, es201108-float, mel-4800, mel-2400, mel-1200 or pcm."),
]
TablePaths = Annotated[
    list[Path] | None,
    Option("--tables", help="A .npz file of tables, or a directory of them, to replace the shipped ones."),
]
Phrases = Annotated[list[str] | None, Option("--phrase", help="A name or term to expect. Repeat it for more.")]
Language = Annotated[str, Option(metavar="CODE", help="The language to expect, such as en or de.", show_default=False)]
CaFile = Annotated[
    Path | None, Option(envvar="MELWIRE_CA_FILE", help="Certificates to trust in place of the system's, as PEM.")
]
AllowPlaintext = Annotated[
    bool,
    Option("--allow-plaintext", envvar="MELWIRE_ALLOW_PLAINTEXT", help="Send the API key without TLS beyond loopback."),
]
DeviceId = Annotated[str | None, Option(help="Identifies this device in the server's logs and sink.")]
Channels = Annotated[
    str,
    Option(
        metavar="auto|mix|split|N",
        help="auto recognizes channels separately if they have different speakers. N selects one channel, from 0.",
    ),
]
Track = Annotated[int | None, Option(metavar="N", help="The audio track, from 0. [the file's default track]")]


@contextmanager
def resolve_servers(
    servers: Sequence[str] | None, tables: Sequence[Path] | None
) -> Iterator[tuple[list[str], str | None]]:
    """Yield the server URLs, and the API key if an embedded server was started."""
    if servers:
        yield list(servers), None
        return
    from melwire.embedded_server import start_embedded_server

    with start_embedded_server(tables or ()) as server:
        import melwire.async_client  # noqa: F401  (imported while the server starts)

        yield [server.urls["websocket"]], server.api_key
