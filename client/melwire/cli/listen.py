"""`melwire listen`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from melwire.cli import options


def listen_to_source(
    servers: options.Servers = None,
    profile: options.ProfileName = "es201108",
    device: Annotated[
        str | None,
        Option(help="A microphone's index or name; 'default' for the system's default; '-' for standard input."),
    ] = None,
    rate: Annotated[int | None, Option(help="The sample rate in Hz. [16000 for raw PCM, else the device's]")] = None,
    output_format: Annotated[Literal["text", "json"], Option("--format")] = "text",
    partials: Annotated[bool | None, Option(help="Show partial results. [on a terminal]")] = None,
    gate: Annotated[bool, Option(help="Send nothing during silence (DTX).")] = True,
    pause_ms: Annotated[int, Option(help="The silence that ends an utterance. [the server's]", show_default=False)] = 0,
    message_ms: Annotated[int, Option(help="Audio in each message, from 20 to 1000.")] = 100,
    spool: Annotated[Path | None, Option(help="A directory that keeps undelivered speech across restarts.")] = None,
    wait_for_server: Annotated[bool, Option("--wait-for-server", help="Start even if no server responds.")] = False,
    hang_up_after: Annotated[float | None, Option(help="Disconnect after this many seconds of silence.")] = None,
    phrases: options.Phrases = None,
    language: options.Language = "",
    tables: options.TablePaths = None,
    ca_file: options.CaFile = None,
    allow_plaintext: options.AllowPlaintext = False,
    device_id: options.DeviceId = None,
) -> None:
    """Transcribe a microphone, or WAV or raw 16-bit mono PCM on standard input, until Ctrl-C."""
    with options.resolve_servers(servers, tables) as (urls, api_key):
        from melwire.cli.live_view import LiveView
        from melwire.cli.shutdown import handle_stop_signals
        from melwire.cli.sources import open_source
        from melwire.client import Client

        client = Client(
            urls,
            profile=profile,
            tables=tables or (),
            api_key=api_key,
            ca_file=ca_file,
            allow_plaintext=allow_plaintext,
            device_id=device_id,
            phrases=phrases or (),
            language=language,
        )
        with (
            open_source(device, rate) as source,
            LiveView(as_json=output_format == "json") as view,
            client,
            handle_stop_signals(source.stop, view.status),
        ):
            for event in client.stream(
                view.monitor_chunks(source),
                source.rate,
                status=view.status,
                partials=view.is_terminal if partials is None else partials,
                gate=gate,
                pause_ms=pause_ms,
                message_ms=message_ms,
                spool=spool,
                wait_for_server=wait_for_server,
                hang_up_after=hang_up_after,
            ):
                view.print_event(event)
