import pytest

from melwire_server.gateways.openai.prompts import extract_phrases


@pytest.mark.parametrize(
    ("prompt", "phrases"),
    [
        ("ZyntriQix, Digique Plus, GPT-3.5, and DALL·E", ["ZyntriQix", "Digique Plus", "GPT-3.5", "DALL·E"]),
        ("This is a talk that Ada Lovelace gave in Turin.", ["Ada Lovelace", "Turin"]),
        ("please write it all down as it was said", []),
        (" ,\n. ", []),
    ],
)
def test_phrases_are_list_items_or_proper_names(prompt, phrases):
    assert extract_phrases(prompt) == phrases
