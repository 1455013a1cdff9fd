"""Decides which channels carry the same source, and how each group is downmixed."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from melwire.arrays import Floats
from melwire.audio.channel_statistics import MAX_LAG_FRAMES, ChannelStatistics
from melwire.audio.mixing import Downmix, create_default_downmix, create_mean_downmix

MIN_SPEECH_FRAMES = 5  # of 40 ms: one short word
NOISE_PERCENTILE = 10
NOISE_MARGIN_DB = 8.0
SILENT_BELOW_LOUDEST_DB = 55.0
SPEECH_RANGE_DB = 20.0  # below a channel's peak
FULL_RANGE_LFE_DB = 20.0  # an LFE channel this close to the center in the speech band is a mislabeled microphone

MIN_ISOLATION_DB = 10.0  # of each channel's own speech over the other channel
MIN_TOTAL_ISOLATION_DB = 22.0  # of both together
MAX_COPY_ISOLATION_DB = 2.0  # of a delayed copy over its original
MAX_CENTERED_DIFFERENCE_DB = 4.0
MIN_INDEPENDENT_WINDOW_RATIO = 2
MIN_COHERENT_CORRELATION = 0.3

MIN_AUDIBLE_COUPLING_DB = -50.0
MAX_COUPLING_DB = -6.0  # anything louder may be the channel's own speech
MIN_LEAKAGE_FRAMES = 25
MIN_LEAKAGE_CORRELATION = 0.7
CROSSTALK_MARGIN_DB = 8.0
GATE_HANGOVER_FRAMES = 6


def _filter_maximum(values: NDArray[Any], radius: int) -> NDArray[Any]:
    return np.asarray(sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1).max(axis=1))


def _compute_robust_maximum(values: Floats) -> float:
    """The value that `MIN_SPEECH_FRAMES` frames reach, so that a click does not count."""
    if len(values) < MIN_SPEECH_FRAMES:
        return -np.inf
    return float(np.partition(values, -MIN_SPEECH_FRAMES)[-MIN_SPEECH_FRAMES])


class ChannelLevels:
    """One channel's levels in dB, relative to its own peak, so that comparisons ignore gain and panning."""

    def __init__(self, index: int, levels_db: Floats) -> None:
        self.index = index
        self.peak_db = _compute_robust_maximum(levels_db)
        self.levels = levels_db - np.float32(self.peak_db)
        self.noise_floor = float(np.percentile(self.levels, NOISE_PERCENTILE))
        self.is_active = self.levels > max(self.noise_floor + NOISE_MARGIN_DB, -SPEECH_RANGE_DB)
        self.envelope = _filter_maximum(self.levels, MAX_LAG_FRAMES)  # covers delay and reverberation

    def measure_isolation(self, other: ChannelLevels) -> float:
        """How far this channel's most exclusive sound exceeds `other`, in dB."""
        return _compute_robust_maximum((self.levels - other.envelope)[self.is_active])


def _are_isolated(first: ChannelLevels, second: ChannelLevels, offset_db: float) -> bool:
    """Whether each channel is at times active alone, with `offset_db` added to the levels of `first`."""
    isolations = first.measure_isolation(second) + offset_db, second.measure_isolation(first) - offset_db
    if min(isolations) < MIN_ISOLATION_DB or sum(isolations) < MIN_TOTAL_ISOLATION_DB:
        return False
    # A stereo program can have hard-panned sounds, but most of it is near the center.
    differences = np.abs(first.levels + offset_db - second.levels)[first.is_active | second.is_active]
    return bool(np.sum(differences < MAX_CENTERED_DIFFERENCE_DB) < np.sum(differences > MIN_ISOLATION_DB))


def _are_distinct(first: ChannelLevels, second: ChannelLevels, statistics: ChannelStatistics) -> bool:
    """Whether two channels carry different sources: each is active alone, or they are uncorrelated when both are."""
    pair = first.index, second.index
    # Either the channels differ in gain, which peak-relative levels remove, or the speakers differ in loudness.
    if any(_are_isolated(first, second, offset_db) for offset_db in (0, first.peak_db - second.peak_db)):
        return True
    return bool(
        statistics.independent_windows[pair] > MIN_INDEPENDENT_WINDOW_RATIO * statistics.shared_windows[pair]
        and statistics.compute_correlation(*pair) < MIN_COHERENT_CORRELATION
    )


def _select_mixed_channels(group: list[ChannelLevels], statistics: ChannelStatistics) -> list[int]:
    """Omit a channel that is only a delayed or reverberant copy of the loudest: it would add an echo."""
    reference, *others = group
    return [reference.index] + [
        channel.index
        for channel in others
        if statistics.compute_correlation(reference.index, channel.index) >= MIN_COHERENT_CORRELATION
        or max(channel.measure_isolation(reference), reference.measure_isolation(channel)) > MAX_COPY_ISOLATION_DB
    ]


def _measure_coupling(channel: ChannelLevels, other: ChannelLevels) -> float:
    """Return the level of `other`'s leakage into `channel` in dB, or minus infinity if there is none.

    A channel's own quiet speech is also far below the other channel, but its level does not follow that channel's.
    """
    differences = channel.envelope - other.envelope
    # Peak-relative levels overstate the leakage into the channel of a quieter speaker.
    max_difference_db = -MIN_ISOLATION_DB + max(0, other.peak_db - channel.peak_db)
    is_candidate = (differences < min(max_difference_db, MAX_COUPLING_DB)) & (other.envelope > -SPEECH_RANGE_DB)
    indices = np.flatnonzero(is_candidate[:-MAX_LAG_FRAMES])
    if len(indices) < MIN_LEAKAGE_FRAMES:
        return -np.inf
    source_levels = np.maximum(other.levels[indices], -2 * SPEECH_RANGE_DB)
    delayed_levels = [channel.levels[indices + lag] for lag in range(MAX_LAG_FRAMES + 1)]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant level has no correlation
        correlations = np.corrcoef([source_levels, *delayed_levels])[0, 1:]
    return float(np.median(differences[indices])) if np.any(correlations > MIN_LEAKAGE_CORRELATION) else -np.inf


def _compute_crosstalk_gate(channel: ChannelLevels, others: list[ChannelLevels]) -> Floats | None:
    """Return gains that mute `channel` where it has only leakage from `others`, whose words would be duplicated."""
    crosstalk = np.full_like(channel.levels, -np.inf)
    for other in others:
        if (coupling := _measure_coupling(channel, other)) > MIN_AUDIBLE_COUPLING_DB:
            crosstalk = np.maximum(crosstalk, other.envelope + coupling)
    has_own_speech = channel.levels > np.maximum(crosstalk + CROSSTALK_MARGIN_DB, channel.noise_floor + NOISE_MARGIN_DB)
    is_muted = (crosstalk > channel.noise_floor + NOISE_MARGIN_DB) & ~_filter_maximum(
        has_own_speech, GATE_HANGOVER_FRAMES
    )
    return (~is_muted).astype(np.float32) if is_muted.any() else None


def _is_surround(channels: list[ChannelLevels], statistics: ChannelStatistics) -> bool:
    """Whether there is an active center channel. FLAC, for example, labels any six channels as 5.1."""
    peaks_db = {statistics.format.channel_names[channel.index]: channel.peak_db for channel in channels}
    return (
        statistics.format.center_index is not None
        and "FC" in peaks_db
        and peaks_db["FC"] > max(peaks_db.values()) - SPEECH_RANGE_DB
        and peaks_db.get("LFE", -np.inf) < peaks_db["FC"] - FULL_RANGE_LFE_DB
    )


def plan_downmixes(statistics: ChannelStatistics, *, allow_split: bool) -> dict[int, Downmix]:
    """Return one downmix per source, by the index of its first channel; or by 0, if there is only one."""
    default = {0: create_default_downmix(statistics.format)}
    if statistics.levels_db.shape[1] < MIN_SPEECH_FRAMES:
        return default
    channels = [ChannelLevels(index, levels) for index, levels in enumerate(statistics.levels_db)]
    channels = sorted((channel for channel in channels if channel.is_active.any()), key=lambda each: -each.peak_db)
    channels = [channel for channel in channels if channel.peak_db > channels[0].peak_db - SILENT_BELOW_LOUDEST_DB]
    if not channels or _is_surround(channels, statistics):
        return default
    groups: list[list[ChannelLevels]] = []
    for channel in channels:
        if group := next((group for group in groups if not _are_distinct(group[0], channel, statistics)), None):
            group.append(channel)
        else:
            groups.append([channel])
    if len(groups) == 1 or not allow_split:
        indices = [index for group in groups for index in _select_mixed_channels(group, statistics)]
        return {0: create_mean_downmix(indices)}
    return {
        min(channel.index for channel in group): create_mean_downmix(
            _select_mixed_channels(group, statistics),
            _compute_crosstalk_gate(group[0], [other[0] for other in groups if other is not group]),
        )
        for group in groups
    }
