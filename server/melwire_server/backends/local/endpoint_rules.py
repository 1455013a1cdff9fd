"""How much trailing silence ends a segment. Lengths are 10 ms frames."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointRule:
    """Matches when all its minimums are reached. A segment ends as soon as any rule matches."""

    min_silence_frames: int
    min_speech_frames: int = 0  # from the start of the segment to its last loud frame
    min_stream_frames: int = 0  # from the start of the stream

    def is_satisfied(self, *, silence_frames: int, speech_frames: int, stream_frames: int) -> bool:
        return (
            silence_frames >= self.min_silence_frames
            and speech_frames >= self.min_speech_frames
            and stream_frames >= self.min_stream_frames
        )


MIN_SILENCE_FRAMES = 30
SHORT_FILE_FRAMES = 2000  # up to here only a long silence splits a file, since one voice is best decoded whole

# Nobody waits for a file's text, so its segments are longer, for context. It is still split between speaker turns: a
# segment is normalized as a whole, which suits one voice best.
FILE_ENDPOINT_RULES = (
    EndpointRule(min_silence_frames=250),
    EndpointRule(min_silence_frames=150, min_stream_frames=SHORT_FILE_FRAMES),
    EndpointRule(min_silence_frames=80, min_speech_frames=250, min_stream_frames=SHORT_FILE_FRAMES),
    EndpointRule(min_silence_frames=50, min_speech_frames=1000, min_stream_frames=SHORT_FILE_FRAMES),
    EndpointRule(min_silence_frames=MIN_SILENCE_FRAMES, min_speech_frames=1800, min_stream_frames=SHORT_FILE_FRAMES),
)

# A long live segment would take too long to decode after its endpoint, so a shorter silence ends it.
LONG_SPEECH_TO_PAUSE_RATIO = 16  # 8 s with the default `pause_ms`
MAX_LONG_SPEECH_FRAMES = 1500


def build_live_endpoint_rules(pause_frames: int) -> tuple[EndpointRule, ...]:
    long_speech_frames = min(LONG_SPEECH_TO_PAUSE_RATIO * pause_frames, MAX_LONG_SPEECH_FRAMES)
    return (
        EndpointRule(min_silence_frames=pause_frames),
        EndpointRule(min_silence_frames=MIN_SILENCE_FRAMES, min_speech_frames=long_speech_frames),
    )
