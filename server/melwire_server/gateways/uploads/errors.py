"""Converts errors to HTTP responses in OpenAI's format."""

from http import HTTPStatus
from typing import Any

from starlette.responses import JSONResponse, Response

from melwire.errors import MelwireError, ProtocolError
from melwire_server.statuses import get_status

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "5"}, 503: {"retry-after": "5"}}


class FieldError(ProtocolError):
    """One field of the form is invalid."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def build_error_body(status: int, message: str, code: str, field: str | None = None) -> dict[str, Any]:
    error_type = ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": error_type, "param": field, "code": code}}


def describe_error(error: MelwireError) -> dict[str, Any]:
    status = get_status(error).http
    code = "invalid_api_key" if status == HTTPStatus.UNAUTHORIZED else getattr(error, "code", "internal")
    return build_error_body(status, str(error), code, getattr(error, "field", None))


def build_error_response(error: MelwireError) -> Response:
    status = get_status(error).http
    return JSONResponse(describe_error(error), status, ERROR_HEADERS.get(status))
