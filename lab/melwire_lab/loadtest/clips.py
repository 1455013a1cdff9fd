"""Recordings, encoded once for all the devices that will play them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND, Samples
from melwire.audio.reader import AudioFile, read_audio
from melwire.errors import AudioError
from melwire.profiles import Profile
from melwire.streaming.encoder import HANGOVER_FRAMES, PRE_ROLL_FRAMES, StreamEncoder
from melwire_lab.evaluation.manifest import MANIFEST_SUFFIXES, Recording, read_manifest

MAX_BACKGROUND_GAIN = 0.01  # of the speech's amplitude: a tightly trimmed recording has no silence


@dataclass(frozen=True, eq=False)
class Clip:
    """`background` fills the pauses around `speech`, for the pre-roll and hangover of DTX."""

    recording: Recording
    profile: Profile
    speech: bytes
    background: bytes

    @property
    def frames(self) -> int:
        return self.profile.count_frames(self.speech)


def load_clips(sources: Sequence[Path], profile_name: str, tables: Sequence[Path] = ()) -> list[Clip]:
    """Each source is an audio file, a directory or a manifest. The highest sample rate selects the profile's rate."""
    recordings = [
        recording
        for path in sources
        for recording in (
            read_manifest(path) if path.is_dir() or path.suffix.lower() in MANIFEST_SUFFIXES else [Recording(path)]
        )
    ]
    profile = profiles.choose_profile(
        profile_name, max(map(_read_sample_rate, recordings)), profiles.load_tables(tables)
    )
    return [_encode_clip(recording, profile) for recording in recordings]


@contextmanager
def _add_path_to_errors(recording: Recording) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise AudioError(f"{recording.path}: {error}") from error


def _read_sample_rate(recording: Recording) -> int:
    with _add_path_to_errors(recording), AudioFile(recording.path) as audio:
        return audio.rate


def _encode_clip(recording: Recording, profile: Profile) -> Clip:
    window_samples = profile.rate // 10
    with _add_path_to_errors(recording):
        samples = read_audio(recording.path, profile.rate)
        if len(samples) < window_samples:
            raise AudioError("there is less than 0.1 s of audio")
    window = _find_quietest_window(samples, window_samples, profile)
    background_samples = (HANGOVER_FRAMES + PRE_ROLL_FRAMES) * profile.rate // FRAMES_PER_SECOND + window_samples
    speech = np.concatenate([samples, window])
    background = np.pad(window, (0, background_samples), "symmetric")
    return Clip(recording, profile, _encode_samples(speech, profile), _encode_samples(background, profile))


def _find_quietest_window(samples: Samples, length: int, profile: Profile) -> Samples:
    """Digital silence would make the next recording's noise look like speech, so pauses get the recording's own.

    It must be quiet in every band. The window of minimum power is often a breath, which the VAD detects.
    """
    shift = profile.rate // FRAMES_PER_SECOND
    bands = profile.compute_band_levels(profile.create_front_end().push(samples))
    peaks = sliding_window_view(bands, length // shift - 2, axis=0).max(axis=2)  # a frame is 2.5 shifts long
    window = samples[peaks.sum(axis=1).argmin() * shift :][:length]
    peak_rms = samples[: len(samples) // length * length].reshape(-1, length).std(axis=1, dtype=np.float32).max()
    return np.asarray(window * min(1, MAX_BACKGROUND_GAIN * peak_rms / (window.std() + 1e-3)), np.int16)


def _encode_samples(samples: Samples, profile: Profile) -> bytes:
    return b"".join(message.frames.payload for message in StreamEncoder(profile).push(samples))
