"""Log-mel features, from the client's feature extractor."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from melwire.arrays import FRAMES_PER_SECOND
from melwire.frontend import FeatureExtractor, configs
from melwire.frontend.fft import BIN_COUNT
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory, compute_float32_bit_rate
from melwire_lab.compare.stft import get_frame_length

NARROWBAND_RATE_HZ = 8000
WIDEBAND_RATE_HZ = 16000


@cache
def _build_narrowband_config(channels: int) -> configs.FeatureConfig:
    """The client's log-mel configuration moved to 8 kHz, so that no channel lies above the audio's bandwidth."""
    nyquist_hz = NARROWBAND_RATE_HZ / 2
    bin_hz = np.linspace(0, nyquist_hz, BIN_COUNT)
    triangles_hz = np.lib.stride_tricks.sliding_window_view(configs.compute_slaney_edges(channels, nyquist_hz), 3)
    filterbank = np.column_stack([np.interp(bin_hz, edges, [0, 2 / np.ptp(edges), 0]) for edges in triangles_hz])
    return replace(
        configs.build_log_mel_config(channels),
        shift=NARROWBAND_RATE_HZ // FRAMES_PER_SECOND,
        window=np.hanning(get_frame_length(NARROWBAND_RATE_HZ)),
        filterbank=filterbank,
    )


def _create_candidate(channels: int, task_rate: int) -> Candidate:
    is_narrowband = task_rate <= NARROWBAND_RATE_HZ
    config = _build_narrowband_config(channels) if is_narrowband else configs.build_log_mel_config(channels)
    return Candidate(
        f"log-mel-{channels}",
        NARROWBAND_RATE_HZ if is_narrowband else WIDEBAND_RATE_HZ,
        lambda samples: FeatureExtractor(config).push(samples),
        bits_per_second=compute_float32_bit_rate(channels),
    )


FACTORIES: dict[str, CandidateFactory] = {
    f"log-mel-{channels}": partial(_create_candidate, channels) for channels in (23, 40, 80)
}
