"""The English names of the languages that the default model recognizes, by ISO 639-1 code."""

LANGUAGE_NAMES = dict(
    pair.split(":")
    for pair in """
    bg:bulgarian cs:czech da:danish de:german el:greek en:english es:spanish et:estonian fi:finnish fr:french
    hr:croatian hu:hungarian it:italian lt:lithuanian lv:latvian mt:maltese nl:dutch pl:polish pt:portuguese
    ro:romanian ru:russian sk:slovak sl:slovenian sv:swedish uk:ukrainian
    """.split()  # noqa: SIM905
)
