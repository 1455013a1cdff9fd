"""Error detection and concealment for frame pairs (ES 201 108, clause 7)."""

import numpy as np

from melwire.profiles import rfc3557
from melwire.profiles.es201108 import Es201108Profile, conceal_frames
from melwire.profiles.rfc3557 import NULL_PAIR, PAIR_BYTES, PAIR_FRAMES
from melwire.rtp.statistics import RtpEvent, RtpEventCounts

MIN_INCONSISTENT_SPLITS = 2  # of the seven, for a pair to fail the data consistency check


class Concealer:
    """Appends the pairs of one talkspurt to `output`, with a delay of one pair.

    An erasure is a pair that was lost or is corrupt. If concealment is not `enabled`, it becomes a null pair.
    """

    def __init__(self, profile: Es201108Profile, event_counts: RtpEventCounts, *, enabled: bool) -> None:
        self.output = bytearray()
        self.erasure_count = 0  # between `_previous_pair` and `_pending_pair`
        self._profile = profile
        self._event_counts = event_counts
        self._enabled = enabled
        self._previous_pair = b""  # the last valid pair in the output
        self._pending_pair = b""  # passed its CRC, but is checked for consistency if the next pair does not
        self._follows_crc_failure = False

    def push_pair(self, pair: bytes, crc_passed: bool) -> None:
        if not crc_passed:
            self._event_counts[RtpEvent.BAD_CRC_PAIR] += 1
            if self._pending_pair and not self._check_consistency(self._pending_pair):
                self._pending_pair = b""
                self.erasure_count += 1
            self._follows_crc_failure = True
            self.add_erasures(1)
        elif self._follows_crc_failure and not self._check_consistency(pair):
            self.add_erasures(1)
        else:
            self._emit_pending_pair()
            self._pending_pair = pair
            self._follows_crc_failure = False

    def add_erasures(self, pair_count: int) -> None:
        self._emit_pending_pair()
        self.erasure_count += pair_count

    def flush(self, *, conceal_trailing: bool) -> None:
        """Without `conceal_trailing`, erasures after the last valid pair are dropped."""
        self._emit_pending_pair()
        if conceal_trailing and self._previous_pair:
            self._conceal_erasures()

    @property
    def ends_with_repeated_frame(self) -> bool:
        return bool(self._pending_pair) and np.array_equal(*rfc3557.unpack_pairs(self._pending_pair)[0])

    def _check_consistency(self, pair: bytes) -> bool:
        """Whether the two frames of `pair` are within the profile's thresholds of each other. Counts a failure."""
        first_frame, second_frame = self._profile.dequantize_indices(rfc3557.unpack_pairs(pair)[0])
        exceeds_threshold = np.abs(first_frame - second_frame) > self._profile.thresholds
        inconsistent_splits = exceeds_threshold.reshape(len(rfc3557.INDEX_BITS), -1).any(axis=1)
        is_consistent = bool(inconsistent_splits.sum() < MIN_INCONSISTENT_SPLITS)
        self._event_counts[RtpEvent.INCONSISTENT_PAIR] += not is_consistent
        return is_consistent

    def _emit_pending_pair(self) -> None:
        if self._pending_pair:
            self._conceal_erasures()
            self.output += self._pending_pair
            self._previous_pair = self._pending_pair
            self._pending_pair = b""

    def _conceal_erasures(self) -> None:
        if not self.erasure_count:
            return
        replacement = NULL_PAIR * self.erasure_count
        if self._enabled:
            first_erased_frame = len(self._previous_pair) // PAIR_BYTES * PAIR_FRAMES
            erased_frames = slice(first_erased_frame, first_erased_frame + PAIR_FRAMES * self.erasure_count)
            indices, _ = rfc3557.unpack_pairs(self._previous_pair + replacement + self._pending_pair)
            is_valid = np.ones(len(indices), np.bool_)
            is_valid[erased_frames] = False
            replacement = rfc3557.pack_pairs(conceal_frames(indices, is_valid)[erased_frames])
            self._event_counts[RtpEvent.CONCEALED_PAIR] += self.erasure_count
        self.output += replacement
        self.erasure_count = 0
