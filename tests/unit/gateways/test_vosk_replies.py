import json

from melwire.results import Word
from melwire_server.gateways.vosk import replies


def test_final_has_no_substring_that_freeswitch_misparses():
    words = [Word(word, 0, 1, 0.9) for word in ("Partial", "-", '"No,"', "it’s", "well-known:", "3.5%", "Über.")]
    reply = replies.format_final(words, with_words=True, as_alternatives=False)
    assert '""' not in reply and '"partial"' not in reply
    assert json.loads(reply)["text"] == "partial no it's well known 3.5% über"
