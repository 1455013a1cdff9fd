"""Parses the text messages of a Vosk client."""

import json
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from melwire.audio.resampler import MAX_RATE_HZ, MIN_RATE_HZ
from melwire.errors import ProtocolError
from melwire_server.gateways.audio_stream.open_message import limit_phrases
from melwire_server.gateways.audio_stream.validation import validate_fields
from melwire_server.negotiation import MAX_PHRASE_LENGTH


class Command(Enum):
    EOF = auto()
    RESET = auto()
    CONFIG = auto()


def _convert_grammar(grammar: list[str] | None) -> list[str]:
    """Return phrase hints. A grammar may list its whole vocabulary in one string, which is split into words."""
    entries = (entry.replace("[unk]", "").strip() for entry in grammar or ())
    parts = (entry.split() if len(entry) > MAX_PHRASE_LENGTH else [entry] for entry in entries)
    return limit_phrases(chain.from_iterable(parts))


class VoskConfig(BaseModel):
    sample_rate: float = Field(default=8000, ge=MIN_RATE_HZ, le=MAX_RATE_HZ)
    words: bool | int | None = True
    max_alternatives: int = 0
    phrase_list: Annotated[list[str] | None, AfterValidator(_convert_grammar)] = None
    language: str = ""

    def merge_fields(self, fields: Any) -> VoskConfig:
        return validate_fields(VoskConfig, self.model_dump() | fields if isinstance(fields, dict) else fields, "config")


def parse_command(text: bytes | bytearray, config: VoskConfig | None) -> tuple[Command, VoskConfig | None]:
    """Return the command, and `config` with any new fields. `config` is None once it can no longer change."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            if config and "config" in fields:
                return Command.CONFIG, config.merge_fields(fields["config"])
            for command in Command:
                if command.name.lower() in fields:
                    return command, config
    raise ProtocolError("a text message must be JSON with config, reset or eof; audio goes in binary messages")
