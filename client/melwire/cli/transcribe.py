"""`melwire transcribe`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from melwire.cli import options
from melwire.defaults import DEFAULT_PROFILE
from melwire.errors import MelwireError

OutputFormat = Literal["text", "json", "srt", "vtt"]


def transcribe_files(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Audio, video, .melwire or pcap files, directories of them, or '-' for standard input.",
            readable=False,
        ),
    ],
    servers: options.Servers = None,
    profile: options.ProfileName = DEFAULT_PROFILE,
    output_format: Annotated[OutputFormat, typer.Option("--format")] = "text",
    output_directory: Annotated[
        Path | None,
        typer.Option("--output-dir", file_okay=False, help="Write one result per file here, instead of printing it."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files in --output-dir whose content differs.")
    ] = False,
    channels: options.Channels = "auto",
    track: options.Track = None,
    phrases: options.Phrases = None,
    language: options.Language = "",
    tables: options.TablePaths = None,
    ca_file: options.CaFile = None,
    allow_plaintext: options.AllowPlaintext = False,
    device_id: options.DeviceId = None,
) -> None:
    """Transcribe recordings."""
    import asyncio

    from melwire.audio.input_options import InputOptions
    from melwire.cli.inputs import find_inputs, resolve_source
    from melwire.cli.outputs import ResultWriter

    # Validate the options before a server starts. A profile lookup imports numba, so the default skips it.
    input_options = InputOptions(channels=channels, track=track)
    if profile != DEFAULT_PROFILE:
        from melwire.profiles import get_profile_class

        get_profile_class(profile)
    inputs = find_inputs(files)
    writer = ResultWriter(inputs, output_format, output_directory, overwrite=overwrite)

    with options.resolve_servers(servers, tables) as (urls, api_key):
        from melwire.async_client import AsyncClient
        from melwire.batch import is_outage, transcribe_batch
        from melwire.cli.progress import ProgressBars

        client = AsyncClient(
            urls,
            profile=profile,
            tables=tables or (),
            api_key=api_key,
            ca_file=ca_file,
            allow_plaintext=allow_plaintext,
            device_id=device_id,
            phrases=phrases or (),
            language=language,
            channels=input_options.channels,
            track=input_options.track,
        )

        async def write_results(progress: ProgressBars) -> None:
            paths = (path for path, _ in inputs)
            async for path, result in transcribe_batch(client, paths, progress.update_file, resolve_source):
                progress.finish_file(path)
                if isinstance(result, MelwireError):
                    writer.report_failure(path, result, is_outage=is_outage(result))
                else:
                    writer.write_transcript(path, result)

        with ProgressBars(len(inputs)) as progress:
            asyncio.run(write_results(progress))
    raise typer.Exit(int(writer.has_failures))
