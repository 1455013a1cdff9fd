from melwire.channel_merge import merge_channels
from melwire.formats.transcript import serialize_transcript
from support.transcripts import build_transcript, build_words


def test_turns_are_ordered_by_time_and_overlap_does_not_interleave_the_text():
    agent = build_transcript([*build_words("How can I help"), *build_words("One moment", 6)])
    caller = build_transcript(build_words("My card is lost", 1))
    merged = merge_channels({0: agent, 1: caller}, drop_duplicates=True)
    assert merged.text == "How can I help My card is lost One moment"
    assert [word.start for word in merged.words] == sorted(word.start for word in merged.words)
    assert [segment["channel"] for segment in serialize_transcript(merged)["segments"]] == [0, 1, 0]
    assert [word["word"] for word in serialize_transcript(merged)["words"] if word["channel"]] == caller.text.split()
    assert "channel" not in serialize_transcript(agent)["words"][0]


def test_speech_in_both_channels_is_kept_once_but_a_later_repetition_is_kept():
    left = build_transcript(build_words("four five sick seven", 0.1, confidence=0.6), build_words("four five six", 2))
    right = build_transcript(build_words("Four five six seven."))
    assert merge_channels({0: left, 1: right}, drop_duplicates=True).text == "Four five six seven. four five six"
    assert len(merge_channels({0: left, 1: right}, drop_duplicates=False).words) == 11


def test_channel_without_speech_adds_no_warning():
    music = build_transcript(warnings=("no_speech",))
    assert merge_channels({0: build_transcript(build_words("yes")), 1: music}, drop_duplicates=True).warnings == ()
    assert merge_channels({0: music, 1: music}, drop_duplicates=True).warnings == ("no_speech",)
