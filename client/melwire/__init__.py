"""Speech to text over a few kilobits a second."""

import importlib
from typing import TYPE_CHECKING

from melwire.errors import AudioError, MelwireError, StreamError, UsageError
from melwire.results import Event, Transcript, Word

if TYPE_CHECKING:
    from melwire.async_client import AsyncClient
    from melwire.audio.microphone import Microphone
    from melwire.client import Client
    from melwire.frontend import FrontEnd, mfcc
    from melwire.streaming.encoder import FLUSH, Signal
    from melwire.streaming.status import Status

__all__ = [
    "FLUSH",
    "AsyncClient",
    "AudioError",
    "Client",
    "Event",
    "FrontEnd",
    "MelwireError",
    "Microphone",
    "Signal",
    "Status",
    "StreamError",
    "Transcript",
    "UsageError",
    "Word",
    "mfcc",
]

# Imported on first use: numba takes longer to load than `melwire --help` should.
_LAZY_EXPORTS = {
    "AsyncClient": "async_client",
    "Client": "client",
    "FLUSH": "streaming.encoder",
    "FrontEnd": "frontend",
    "Microphone": "audio.microphone",
    "Signal": "streaming.encoder",
    "Status": "streaming.status",
    "mfcc": "frontend",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'melwire' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"melwire.{_LAZY_EXPORTS[name]}"), name)
    return globals()[name]
