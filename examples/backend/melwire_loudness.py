"""An example backend. In place of words, it reports whether each second of sound is loud or quiet.

pip install ./examples/backend
melwire serve --backend loudness
"""

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND
from melwire.results import Word
from melwire_server.backends import Backend, Results, Session, StreamInfo

LOG_ENERGY, LOUD = 13, 15.0  # a column of an ES 201 108 frame, and a level in it


class LoudnessBackend(Backend):
    async def start(self) -> None:
        self.profiles = [profiles.shipped("es201108", rate) for rate in (8000, 11000, 16000)]

    def open(self, stream: StreamInfo, results: Results) -> Session:
        return LoudnessSession(stream, results)


class LoudnessSession(Session):
    def __init__(self, stream: StreamInfo, results: Results) -> None:
        self._profile, self._results = stream.profile, results
        self._first = stream.resume_from  # the frame of the first energy held
        self._energies: list[float] = []

    def frames(self, first_frame: int, payload: bytes) -> None:
        """`payload` is RFC 3557 frame pairs, as an RFC 3557 recognizer expects them."""
        if not self._energies:
            self._first = first_frame
        self._energies += self._profile.decode(payload)[:, LOG_ENERGY].tolist()
        while len(self._energies) > FRAMES_PER_SECOND:  # the last frame may yet prove to be padding
            self._commit_level(FRAMES_PER_SECOND)

    def gap(self, frame: int) -> None:
        if self._energies:
            self._commit_level(frame - self._first)
        self._energies = []

    def end(self) -> None:
        self._results.done()

    def close(self) -> None:
        self._energies = []

    def _commit_level(self, frames: int) -> None:
        start, end = self._first, self._first + frames
        level = "loud" if max(self._energies[:frames]) > LOUD else "quiet"
        self._first, self._energies = end, self._energies[frames:]
        # No context is needed, so a client that resumes starts just where the text ends.
        self._results.commit(end, end, [Word(level, start / FRAMES_PER_SECOND, end / FRAMES_PER_SECOND, 1.0)])
