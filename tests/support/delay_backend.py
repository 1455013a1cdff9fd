"""A backend that recognizes nothing and answers after a fixed delay. It costs almost no CPU."""

import asyncio
import math
import os
from pathlib import Path

from melwire import profiles
from melwire.results import Word
from melwire_server.backends import Backend, Session

WORD_FRAMES = 80  # a whole number of blocks in every profile
PARTIAL_FRAMES = 40


def build_environment(directory, delay):
    """Return the variables that make `melwire serve` load this backend through an entry point, as a plugin."""
    dist_info = directory / "delay_backend-1.dist-info"
    dist_info.mkdir(exist_ok=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: delay-backend\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[melwire.backends]\ndelay = {__name__}:DelayBackend\n")
    return {
        "PYTHONPATH": os.pathsep.join(map(str, [directory, Path(__file__).parents[1]])),
        "MELWIRE_BACKEND": "delay",
        "BACKEND_DELAY": str(delay),
    }


class DelayBackend(Backend):
    """Streams that open beyond --max-talkers are marked as deferred."""

    async def start(self):
        self.sessions = set()
        self.profiles = [profiles.shipped(name, 16000) for name in ("es201108", "mel-1200", "pcm")]

    def open(self, stream, results):
        return DelaySession(stream, results, self.sessions, self.settings.max_talkers or math.inf)


class DelaySession(Session):
    """Commits a word once WORD_FRAMES have arrived since the last commit, and sends a partial after PARTIAL_FRAMES."""

    def __init__(self, stream, results, sessions, max_talkers):
        self._stream = stream
        self._results = results
        self._sessions = sessions
        sessions.add(self)
        self._delay_seconds = float(os.environ["BACKEND_DELAY"])
        self._deferred = len(sessions) > max_talkers
        self._word_start_frame = None
        self._has_sent_partial = False

    def _schedule_callback(self, callback, *arguments):
        asyncio.get_running_loop().call_later(self._delay_seconds, callback, *arguments)

    def frames(self, first_frame, payload):
        self._results.waiting(self._deferred)
        if self._word_start_frame is None:
            self._word_start_frame = first_frame
        start = self._word_start_frame
        end = first_frame + self._stream.profile.count_frames(payload)
        if end - start >= WORD_FRAMES:
            self._schedule_callback(
                self._results.commit, end, end, [Word("word", start / 100, end / 100, 1)], (), self._deferred
            )
            self._word_start_frame = end
            self._has_sent_partial = False
        elif end - start >= PARTIAL_FRAMES and self._stream.partials and not self._has_sent_partial:
            self._schedule_callback(self._results.partial, "wo", end - PARTIAL_FRAMES, end)
            self._has_sent_partial = True

    def gap(self, frame):
        self._word_start_frame = None
        self._schedule_callback(self._results.commit, frame, frame)

    def end(self):
        self._schedule_callback(self._results.done)

    def close(self):
        self._sessions.discard(self)
