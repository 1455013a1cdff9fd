"""The messages of the results channel: melwire.v1 messages as JSON, and packet acknowledgements."""

import json
from typing import NamedTuple

from google.protobuf import json_format
from google.protobuf.message import Message

from melwire import wire
from melwire.errors import ProtocolError
from melwire.v1 import speech_pb2 as pb

HTTP_PATH = "/v1/rtp"
MAX_CAUSE_LENGTH = 120  # of a parser's error message, which quotes the peer's text


class Acknowledgement(NamedTuple):
    """The field names are JSON keys."""

    next: int  # cumulative: every packet before this sequence number has been delivered
    held: list[int]  # selective: the later sequence numbers that are in the jitter buffer


def serialize_message(message: Message | Acknowledgement) -> str:
    if isinstance(message, Acknowledgement):
        fields: dict[str, object] = {"ack": message._asdict()}
    else:
        fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    if isinstance(message, pb.ServerMessage) and (final := wire.parse_final(message.commit)):
        fields = {"text": final.text, **fields}
    return json.dumps(fields, separators=(",", ":"))


def parse_message[M: Message](text: str | bytes, message_type: type[M]) -> M:
    """Parse a client's message. An unknown field is an error."""
    try:
        return json_format.Parse(text, message_type())
    except (json_format.ParseError, ValueError) as error:
        cause = str(error).partition("\n")[0][:MAX_CAUSE_LENGTH].encode(errors="replace").decode()
        raise ProtocolError(f"expected a melwire.v1.{message_type.__name__} as JSON: {cause}") from error


def parse_server_message(text: str | bytes) -> pb.ServerMessage | Acknowledgement:
    """Unknown fields, such as a final's `text`, are ignored."""
    try:
        fields = json.loads(text)
        if "ack" in fields:
            return Acknowledgement(next=int(fields["ack"]["next"]), held=list(map(int, fields["ack"]["held"])))
        return json_format.ParseDict(fields, pb.ServerMessage(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ProtocolError("the results channel sent neither a melwire.v1.ServerMessage nor an ack") from error
