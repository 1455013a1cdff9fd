"""The exception hierarchy. Each message is one line that names the cause."""


class MelwireError(Exception):
    """The base class of every error that melwire raises deliberately."""


class AudioError(MelwireError):
    """A file or a device gave no usable audio."""


class ModelError(MelwireError):
    """The model or a feature adapter could not be found or loaded."""


class UsageError(MelwireError):
    """An option, a manifest or a file of tables is invalid."""


class StreamError(MelwireError):
    """A stream was refused or interrupted. `code` is its name on the wire."""

    code = "internal"
    is_retryable = True  # whether a retry, on this server or another, can succeed


class ProtocolError(StreamError):
    """A message was malformed or out of order."""

    code = "protocol"
    is_retryable = False


class UnsupportedError(StreamError):
    """The server lacks the profile, the tables or the language."""

    code = "unsupported"
    is_retryable = False


class UnauthorisedError(StreamError):
    """The server did not accept the API key, or the origin of the request."""

    code = "unauthorised"
    is_retryable = False


class LimitError(StreamError):
    """A size, a count or a duration exceeds a documented limit."""

    code = "limit"
    is_retryable = False


class IdleError(StreamError):
    """The client sent nothing, or read nothing, for too long."""

    code = "idle"


class BusyError(StreamError):
    """The server has no capacity for another stream."""

    code = "busy"


class UnavailableError(StreamError):
    """The server is unreachable, not ready or shutting down, or the connection has failed."""

    code = "unavailable"


def parse_wire_error(code: str, message: str) -> StreamError:
    """Return the exception for the fields of an `Error` message."""
    error_type = next((subclass for subclass in StreamError.__subclasses__() if subclass.code == code), StreamError)
    return error_type(message)
