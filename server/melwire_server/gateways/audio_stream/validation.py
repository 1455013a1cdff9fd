"""Validates the JSON that clients send."""

from typing import Any

from pydantic import BaseModel, ValidationError

from melwire.errors import ProtocolError


def validate_fields[Schema: BaseModel](schema: type[Schema], data: Any, message_name: str) -> Schema:
    """Raise a `ProtocolError` that names the first invalid field, as in `config.sample_rate`."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, [message_name, *first_error["loc"]]))
        cause = first_error["msg"] if first_error["loc"] else "it must be a JSON object"
        raise ProtocolError(f"{field_path}: {cause}") from error
