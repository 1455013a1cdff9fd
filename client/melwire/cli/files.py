"""`melwire features` and `melwire encode`: the commands that need no server."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

from typer import Argument, Option

from melwire.cli import options
from melwire.errors import AudioError, UsageError

InputPath = Annotated[Path, Argument(metavar="IN", help="An audio file, or '-' for standard input.", readable=False)]


def _check_output_path(output_path: Path, suffixes: tuple[str, ...]) -> None:
    if output_path.suffix.lower() not in suffixes:
        raise UsageError(f"{output_path}: the output's name must end in {' or '.join(suffixes)}")
    if not output_path.parent.is_dir():
        raise UsageError(f"{output_path}: there is no directory {output_path.parent}")


@contextmanager
def _prefix_audio_errors(input_path: Path) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise AudioError(f"{input_path}: {error}") from error


def _write_mono_files(
    output_path: Path, channels: Sequence[int | None], write_channel: Callable[[BinaryIO, int | None], None]
) -> None:
    """Write the mix to `output_path`. Overlapping speech is lost in a mix, so split channels also get a file each."""
    from melwire.cli.outputs import open_atomic, print_diagnostic

    with open_atomic(output_path) as file:
        write_channel(file, None)
    for channel in channels if len(channels) > 1 else ():
        channel_path = output_path.with_stem(f"{output_path.stem}.channel{channel}")
        with open_atomic(channel_path) as file:
            write_channel(file, channel)
        print_diagnostic(f"{output_path} has the mix; channel {channel} alone is in {channel_path}")


def write_features(
    input_path: InputPath,
    output_path: Annotated[Path, Argument(metavar="OUT", help="OUT.npy or OUT.htk.")],
    rate: Annotated[int | None, Option(help="8000, 11000 or 16000. [the highest that needs no upsampling]")] = None,
    channels: options.Channels = "auto",
    track: options.Track = None,
) -> None:
    """Write ES 201 108 frames: c1 to c12, c0 and logE, 100 per second."""
    import numpy as np

    from melwire import profiles
    from melwire.audio.input_options import InputOptions
    from melwire.audio.reader import AudioFile
    from melwire.cli.inputs import resolve_source
    from melwire.cli.outputs import print_warnings
    from melwire.formats.htk import serialize_htk
    from melwire.frontend import FrontEnd

    _check_output_path(output_path, (".npy", ".htk"))
    input_options = InputOptions(channels=channels, track=track)
    with _prefix_audio_errors(input_path), AudioFile(resolve_source(input_path), input_options) as audio:
        output_rate = rate or profiles.choose_profile("es201108", audio.rate).rate

        def write_channel(file: BinaryIO, channel: int | None) -> None:
            front_end = FrontEnd(output_rate)
            chunks = audio.iter_chunks(output_rate, audio.select_plan(channel))
            frames = np.concatenate([front_end.push(np.zeros(0, np.int16)), *map(front_end.push, chunks)])
            if output_path.suffix.lower() == ".npy":
                np.save(file, frames)
            else:
                file.write(serialize_htk(frames))

        _write_mono_files(output_path, audio.list_channels(), write_channel)
    print_warnings(input_path, audio.warnings)


def encode_file(
    input_path: InputPath,
    output_path: Annotated[Path, Argument(metavar="OUT", help="OUT.melwire, or OUT.pcap for RFC 3557 packets.")],
    profile_name: options.ProfileName = "es201108",
    tables: options.TablePaths = None,
    channels: options.Channels = "auto",
    track: options.Track = None,
) -> None:
    """Encode a recording as a .melwire file or a packet capture, for a later `transcribe`."""
    from melwire import profiles
    from melwire.audio.input_options import InputOptions
    from melwire.cli.inputs import resolve_source
    from melwire.cli.outputs import open_atomic, print_warnings
    from melwire.formats import stream_file
    from melwire.recordings import open_recording

    profiles.get_profile_class(profile_name)
    custom_profiles = profiles.load_tables(tables or ())
    is_capture = output_path.suffix.lower() == ".pcap"
    if is_capture and profile_name != "es201108":
        raise UsageError(f"RTP carries only es201108: store {profile_name} in a {stream_file.SUFFIX} file")
    _check_output_path(output_path, (stream_file.SUFFIX, ".pcap"))
    input_options = InputOptions(channels=channels, track=track)
    with (
        _prefix_audio_errors(input_path),
        closing(open_recording(resolve_source(input_path), input_options)) as recording,
    ):
        (profile,) = recording.list_offers(lambda rate: [profiles.choose_profile(profile_name, rate, custom_profiles)])
        if profile.name != profile_name:
            raise AudioError(f"it is already coded as {profile.name}")
        if is_capture:
            from melwire.rtp.capture_file import write_capture

            _write_mono_files(
                output_path,
                recording.channels,
                lambda file, channel: write_capture(file, profile, recording.iter_messages(profile, channel)),
            )
        else:
            with open_atomic(output_path) as file:
                for channel in recording.channels:
                    messages = stream_file.coalesce_frames(profile, recording.iter_messages(profile, channel))
                    file.write(stream_file.pack_header(profile, channel=channel, stream_count=len(recording.channels)))
                    file.writelines(map(stream_file.pack_message, messages))
                    file.write(stream_file.pack_end(recording.seconds))
    print_warnings(input_path, recording.warnings)
