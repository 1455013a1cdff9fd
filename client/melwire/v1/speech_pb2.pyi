from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientMessage(_message.Message):
    __slots__ = ("open", "frames", "gap", "end", "ping")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    open: Open
    frames: Frames
    gap: Gap
    end: End
    ping: Ping
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., frames: _Optional[_Union[Frames, _Mapping]] = ..., gap: _Optional[_Union[Gap, _Mapping]] = ..., end: _Optional[_Union[End, _Mapping]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("profile", "rate_hz", "fingerprint")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RATE_HZ_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    profile: str
    rate_hz: int
    fingerprint: str
    def __init__(self, profile: _Optional[str] = ..., rate_hz: _Optional[int] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("offers", "device_id", "stream_id", "done_until", "resume_from", "live", "partials", "pause_ms", "phrases", "language", "api_key")
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    DONE_UNTIL_FIELD_NUMBER: _ClassVar[int]
    RESUME_FROM_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    PARTIALS_FIELD_NUMBER: _ClassVar[int]
    PAUSE_MS_FIELD_NUMBER: _ClassVar[int]
    PHRASES_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    API_KEY_FIELD_NUMBER: _ClassVar[int]
    offers: _containers.RepeatedCompositeFieldContainer[Offer]
    device_id: str
    stream_id: str
    done_until: int
    resume_from: int
    live: bool
    partials: bool
    pause_ms: int
    phrases: _containers.RepeatedScalarFieldContainer[str]
    language: str
    api_key: str
    def __init__(self, offers: _Optional[_Iterable[_Union[Offer, _Mapping]]] = ..., device_id: _Optional[str] = ..., stream_id: _Optional[str] = ..., done_until: _Optional[int] = ..., resume_from: _Optional[int] = ..., live: _Optional[bool] = ..., partials: _Optional[bool] = ..., pause_ms: _Optional[int] = ..., phrases: _Optional[_Iterable[str]] = ..., language: _Optional[str] = ..., api_key: _Optional[str] = ...) -> None: ...

class Frames(_message.Message):
    __slots__ = ("first_frame", "payload")
    FIRST_FRAME_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    first_frame: int
    payload: bytes
    def __init__(self, first_frame: _Optional[int] = ..., payload: _Optional[bytes] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("from_frame",)
    FROM_FRAME_FIELD_NUMBER: _ClassVar[int]
    from_frame: int
    def __init__(self, from_frame: _Optional[int] = ...) -> None: ...

class End(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ping(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ("opened", "partial", "commit", "progress", "done", "error")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    opened: Offer
    partial: Partial
    commit: Commit
    progress: Progress
    done: Done
    error: Error
    def __init__(self, opened: _Optional[_Union[Offer, _Mapping]] = ..., partial: _Optional[_Union[Partial, _Mapping]] = ..., commit: _Optional[_Union[Commit, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Partial(_message.Message):
    __slots__ = ("text", "start_frame", "frames")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_FRAME_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_frame: int
    frames: int
    def __init__(self, text: _Optional[str] = ..., start_frame: _Optional[int] = ..., frames: _Optional[int] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("done_until", "resume_from", "words", "warnings", "deferred")
    DONE_UNTIL_FIELD_NUMBER: _ClassVar[int]
    RESUME_FROM_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    DEFERRED_FIELD_NUMBER: _ClassVar[int]
    done_until: int
    resume_from: int
    words: _containers.RepeatedCompositeFieldContainer[Word]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    deferred: bool
    def __init__(self, done_until: _Optional[int] = ..., resume_from: _Optional[int] = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ..., deferred: _Optional[bool] = ...) -> None: ...

class Word(_message.Message):
    __slots__ = ("text", "start_frame", "frames", "confidence")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_FRAME_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_frame: int
    frames: int
    confidence: float
    def __init__(self, text: _Optional[str] = ..., start_frame: _Optional[int] = ..., frames: _Optional[int] = ..., confidence: _Optional[float] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("messages_read", "holding", "waiting")
    MESSAGES_READ_FIELD_NUMBER: _ClassVar[int]
    HOLDING_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    messages_read: int
    holding: bool
    waiting: bool
    def __init__(self, messages_read: _Optional[int] = ..., holding: _Optional[bool] = ..., waiting: _Optional[bool] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
