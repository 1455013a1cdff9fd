"""Each profile's features after encoding and decoding, as a server receives them."""

from functools import partial

import numpy as np

from melwire import profiles
from melwire.arrays import Floats, Samples
from melwire.audio.resampler import resample_audio
from melwire.frontend import FeatureExtractor, configs
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory
from melwire_lab.compare.candidates.davis_mermelstein import ES201108_START_HZ
from melwire_lab.compare.candidates.log_mel import WIDEBAND_RATE_HZ


def _create_candidate(name: str, task_rate: int) -> Candidate:
    profile = profiles.choose_profile(name, task_rate)

    def extract_features(samples: Samples) -> Floats:
        frames = profile.create_front_end().push(samples)
        padded = np.pad(frames, ((0, -len(frames) % profile.block_frames), (0, 0)), "edge")
        decoded = profile.decode(profile.encode(padded))[: len(frames)]
        if np.issubdtype(decoded.dtype, np.floating):
            return decoded
        # The profile carries the waveform, so the server applies the model's own front end.
        waveform = resample_audio(decoded.ravel(), profile.rate, WIDEBAND_RATE_HZ)
        return FeatureExtractor(configs.build_parakeet_config()).push(waveform)

    band_hz = (ES201108_START_HZ if name.startswith("es201108") else 0, profile.rate / 2)
    return Candidate(name, profile.rate, extract_features, band_hz=band_hz, bits_per_second=profile.bits_per_second)


FACTORIES: dict[str, CandidateFactory] = {name: partial(_create_candidate, name) for name in profiles.PROFILES}
