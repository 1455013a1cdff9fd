"""The languages of the default model, and the tokens that each may use."""

from string import ascii_lowercase

import numpy as np

from melwire_server.kernels.float_ops import Indices
from melwire_server.models.parakeet.decoding.vocabulary import Vocabulary

_CYRILLIC = "абвгдежзийклмнопрстуфхцчшщьюя"
_ALPHABETS = {
    "bg": _CYRILLIC + "ъ",
    "cs": ascii_lowercase + "áčďéěíňóřšťúůýž",
    "da": ascii_lowercase + "åæéø",
    "de": ascii_lowercase + "äéößü",
    "el": "αβγδεζηθικλμνξοπρστυφχψωάέήίόύώϊϋΐΰ",
    "en": ascii_lowercase + "é",
    "es": ascii_lowercase + "áéíñóúü",
    "et": ascii_lowercase + "äõöšüž",
    "fi": ascii_lowercase + "åäöšž",
    "fr": ascii_lowercase + "àâæçèéêëîïôœùûüÿ",
    "hr": ascii_lowercase + "čćđšž",
    "hu": ascii_lowercase + "áéíóöőúüű",
    "it": ascii_lowercase + "àèéìòóù",
    "lt": ascii_lowercase + "ąčęėįšųūž",
    "lv": ascii_lowercase + "āčēģīķļņšūž",
    "mt": ascii_lowercase + "àċèġħìòùż",
    "nl": ascii_lowercase + "áèéêëïóöü",
    "pl": ascii_lowercase + "ąćęłńóśźż",
    "pt": ascii_lowercase + "àáâãçéêíóôõú",
    "ro": ascii_lowercase + "ăâîșțşţ",
    "ru": _CYRILLIC + "ёъыэ",
    "sk": ascii_lowercase + "áäčďéíĺľňóôŕšťúýž",
    "sl": ascii_lowercase + "čćšž",
    "sv": ascii_lowercase + "åäéö",
    "uk": _CYRILLIC + "ґєії",
}
LANGUAGES = tuple(_ALPHABETS)


def find_language_tokens(language: str, vocabulary: Vocabulary) -> Indices:
    """The tokens that have text, and no letter outside the alphabet of `language`."""
    if language not in _ALPHABETS:
        raise ValueError(f"unknown language {language!r}: the model has {', '.join(LANGUAGES)}")
    subwords = vocabulary.folded_subwords
    foreign_letters = set(filter(str.isalpha, "".join(subwords))) - set(_ALPHABETS[language])
    return np.flatnonzero([subword != "" and foreign_letters.isdisjoint(subword) for subword in subwords])
