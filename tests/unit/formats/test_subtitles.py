import re
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire.channel_merge import merge_channels
from melwire.formats.subtitles import MAX_CUE_SECONDS, MAX_LINE_CHARACTERS, split_cues
from melwire.formats.transcript import SUBTITLE_FORMATTERS
from melwire.results import Word
from support.requirements import require_program
from support.transcripts import build_transcript, build_words

LONG_TEXT = (
    "The engine is running again, and we expect to reach the island by morning. Dr. Okafor will meet us at the harbour "
    "with the spare parts, the charts and a week of food. Over."
)


def test_cues_and_lines_break_at_punctuation():
    assert [cue.lines for cue in split_cues(build_transcript(build_words(LONG_TEXT)))] == [
        ("The engine is running again, and we", "expect to reach the island by morning."),
        ("Dr. Okafor will meet us at the", "harbour with the spare parts,"),
        ("the charts and a week of food. Over.",),
    ]


def test_pause_ends_a_cue_and_short_cue_is_extended_up_to_the_next():
    cues = split_cues(
        build_transcript([*build_words("Yes"), *build_words("well", 3)], build_words("no", 3.5), duration=4)
    )
    assert [(cue.start, cue.end) for cue in cues] == [(0, 1), (3, 3.5), (3.5, 4)]


@given(
    st.lists(st.tuples(st.text("aB.,é", min_size=1, max_size=20), st.integers(1, 150), st.integers(0, 200)), min_size=1)
)
def test_cues_keep_every_word_within_the_limits(word_specs):
    words = []
    frame = 0
    for word, frame_count, pause in word_specs:
        words.append(Word(word, frame / 100, (frame + frame_count) / 100, 1))
        frame += frame_count + pause
    cues = split_cues(build_transcript(words))
    assert " ".join(line for cue in cues for line in cue.lines).split() == [word.word for word in words]
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= MAX_LINE_CHARACTERS for cue in cues)
    assert all(0 < cue.end - cue.start <= MAX_CUE_SECONDS for cue in cues)
    assert all(earlier.end <= later.start for earlier, later in pairwise(cues))


def test_overlapping_channels_share_a_cue_with_one_line_each():
    channels = {0: build_transcript(build_words("Are you there?")), 1: build_transcript(build_words("Yes I am.", 0.4))}
    transcript = merge_channels(channels, drop_duplicates=False)
    assert [cue.lines for cue in split_cues(transcript)] == [("- Are you there?", "- Yes I am.")]
    assert [cue.lines for cue in split_cues(transcript, allow_overlap=True)] == [("Are you there?",), ("Yes I am.",)]


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 8), st.sampled_from([0.25, 0.5])), min_size=2, max_size=4))
def test_overlapping_channels_give_valid_cues_with_every_word(channel_specs):
    channels = {
        channel: build_transcript(build_words(" ".join(f"c{channel}w{n}" for n in range(count)), start / 2, seconds))
        for channel, (count, start, seconds) in enumerate(channel_specs)
    }
    cues = split_cues(merge_channels(channels, drop_duplicates=False))
    tokens = " ".join(line for cue in cues for line in cue.lines).split()
    for channel, transcript in channels.items():
        assert [token for token in tokens if token.startswith(f"c{channel}")] == transcript.text.split()
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= MAX_LINE_CHARACTERS for cue in cues)
    assert all(cue.start < cue.end for cue in cues)
    assert all(earlier.end <= later.start for earlier, later in pairwise(cues))


@pytest.mark.parametrize("name", SUBTITLE_FORMATTERS)
def test_ffmpeg_reads_every_cue_at_its_time_and_finds_no_markup(tmp_path, name):
    transcript = build_transcript(build_words(LONG_TEXT), build_words("<b>Tom & Jürgen</b> --> later", 3725.5))
    (tmp_path / f"a.{name}").write_text(SUBTITLE_FORMATTERS[name](transcript), encoding="utf-8")
    command = [require_program("ffmpeg"), "-v", "warning", "-i", tmp_path / f"a.{name}", "-f", "ass", "-"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    dialogues = re.findall(r"^Dialogue: 0,([^,]+),([^,]+),(?:[^,]*,){6}(.*)$", result.stdout, re.MULTILINE)
    assert not result.stderr and [text for *_, text in dialogues[:-1]] == [
        r"\N".join(cue.lines) for cue in split_cues(transcript)[:-1]
    ]
    expected_text = {"srt": "‹b›Tom & Jürgen‹/b› --› later", "vtt": "<b>Tom & Jürgen</b> --> later"}[name]
    assert dialogues[-1] == ("1:02:05.50", "1:02:07.00", expected_text)
