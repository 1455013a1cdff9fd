"""Identifies compressed audio by its first bytes, without FFmpeg."""

import re

SIGNATURE_BYTES = 12
CONTAINER_SIGNATURES = {
    rb"fLaC": "FLAC",
    rb"OggS": "Ogg",
    rb"ID3[\x02-\x04]\x00": "MP3",
    rb"\x1a\x45\xdf\xa3": "WebM or Matroska",
    rb"....ftyp": "MP4 or M4A",
    rb"#!AMR": "AMR",
    rb"FORM....AIF": "AIFF",
    rb"caff\x00\x01": "CAF",
    rb"\.snd\0\0": "AU",
    rb"MELWIRE": ".melwire",
}

ADTS_SYNC_MASK = 0xFFF6  # the sync word and the layer
ADTS_SYNC = 0xFFF0
ADTS_RATE_COUNT = 13
MP3_SYNC_MASK = 0xFFE6
MP3_SYNC = 0xFFE2  # layer III
MPEG1_VERSION = 3
MP3_RATES_BY_VERSION = {MPEG1_VERSION: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
MPEG1_BITRATES_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG2_BITRATES_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
MPEG1_FRAME_SAMPLES = 1152
MPEG2_FRAME_SAMPLES = 576


def detect_container(signature: bytes) -> str | None:
    return next((name for magic, name in CONTAINER_SIGNATURES.items() if re.match(magic, signature, re.DOTALL)), None)


def parse_frame_header(signature: bytes) -> tuple[str, int]:
    """Return the codec and the size in bytes of the MP3 or ADTS frame that `signature` may start. 0 means none."""
    header = int.from_bytes(signature[:4], "big")
    if header >> 16 & ADTS_SYNC_MASK == ADTS_SYNC and header >> 10 & 15 < ADTS_RATE_COUNT:
        return "AAC", int.from_bytes(signature[3:6], "big") >> 5 & 0x1FFF
    version = header >> 19 & 3
    bitrate_index = header >> 12 & 15
    rate_index = header >> 10 & 3
    padding_bytes = header >> 9 & 1
    rates = MP3_RATES_BY_VERSION.get(version, ())
    if header >> 16 & MP3_SYNC_MASK != MP3_SYNC or rate_index >= len(rates):
        return "", 0
    bitrate = 1000 * (MPEG1_BITRATES_KBPS if version == MPEG1_VERSION else MPEG2_BITRATES_KBPS)[bitrate_index]
    frame_samples = MPEG1_FRAME_SAMPLES if version == MPEG1_VERSION else MPEG2_FRAME_SAMPLES
    return "MP3", bitrate and frame_samples * bitrate // (8 * rates[rate_index]) + padding_bytes
