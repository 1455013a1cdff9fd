"""Maps each error to its gRPC status, WebSocket close code and HTTP status."""

from typing import NamedTuple

from grpc import StatusCode

from melwire import errors


class Status(NamedTuple):
    grpc: StatusCode
    close_code: int
    http: int


STATUSES: dict[type[errors.MelwireError], Status] = {
    errors.ProtocolError: Status(StatusCode.INVALID_ARGUMENT, 1002, 400),
    errors.AudioError: Status(StatusCode.INVALID_ARGUMENT, 1007, 400),
    errors.UnsupportedError: Status(StatusCode.FAILED_PRECONDITION, 1003, 400),
    errors.UnauthorisedError: Status(StatusCode.UNAUTHENTICATED, 1008, 401),
    errors.LimitError: Status(StatusCode.OUT_OF_RANGE, 1009, 413),
    errors.IdleError: Status(StatusCode.DEADLINE_EXCEEDED, 1001, 408),
    errors.BusyError: Status(StatusCode.RESOURCE_EXHAUSTED, 1013, 429),
    errors.UnavailableError: Status(StatusCode.UNAVAILABLE, 1012, 503),
    errors.MelwireError: Status(StatusCode.INTERNAL, 1011, 500),
}


def get_status(error: errors.MelwireError) -> Status:
    return next(status for error_type, status in STATUSES.items() if isinstance(error, error_type))
