"""Parses the multipart form of an upload."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from melwire.errors import LimitError, ProtocolError
from melwire_server.gateways.uploads.errors import FieldError

MAX_TEXT_BYTES = 1 << 20  # all of the body except the file: fields, part headers and boundaries
MAX_FIELD_BYTES = 64 << 10
MAX_FIELDS = 2048


@dataclass(frozen=True, kw_only=True)
class Upload:
    key: str
    file: BinaryIO
    file_bytes: int
    filename: str  # from the client; only its suffix is used, to identify headerless formats
    fields: Mapping[bytes, Sequence[bytes]]  # not yet decoded, since a str can take four times the memory

    def get_values(self, field: str) -> list[str]:
        """Return the non-empty values. The SDK appends `[]` to the name of a list; other clients do not."""
        values = [*self.fields.get(field.encode(), ()), *self.fields.get(f"{field}[]".encode(), ())]
        return [_decode_text(value) for value in values if value]

    def get_value(self, field: str, default: str = "") -> str:
        return (self.get_values(field) or [default])[-1]


def _decode_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


@contextmanager
def _convert_parser_errors() -> Iterator[None]:
    try:
        yield
    except FormParserError as error:
        raise ProtocolError(f"the form cannot be read: {error}") from error


class FormParser:
    """Writes the form's file to `file` and keeps its text fields.

    Starlette's parser has no limit on the total text, and keeps 1 MiB of each file in memory.
    """

    def __init__(self, content_type: str, file: BinaryIO) -> None:
        media_type, parameters = parse_options_header(content_type)
        if media_type.lower() != b"multipart/form-data":
            raise ProtocolError("the body must be multipart/form-data, with the audio in the field 'file'")
        if b"boundary" not in parameters:
            raise ProtocolError("the form cannot be read: Content-Type has no boundary")
        self.text_bytes = 0
        self.file_bytes = 0
        self._file = file
        self._filename: bytes | None = None
        self._is_file_complete = False
        self._fields: dict[bytes, list[bytes]] = defaultdict(list)
        self._field_count = 0
        self._header_name = bytearray()
        self._header_value = bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._field_value = bytearray()
        with _convert_parser_errors():
            self._parser = MultipartParser(
                parameters[b"boundary"],
                {
                    "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                    "on_header_end": self._finish_header,
                    "on_headers_finished": self._start_part,
                    "on_part_data": self._append_part_data,
                    "on_part_end": self._finish_part,
                },
            )

    def write(self, chunk: bytes) -> None:
        """Parse the next bytes of the body. This blocks on the file."""
        self.text_bytes += len(chunk)
        with _convert_parser_errors():
            self._parser.write(chunk)
        if self.text_bytes > MAX_TEXT_BYTES:
            raise LimitError(f"the form's fields and part headers may have {MAX_TEXT_BYTES} bytes at most in total")

    def build_upload(self, key: str) -> Upload:
        with _convert_parser_errors():
            self._parser.finalize()
        if self._filename is None or not self._is_file_complete:
            raise FieldError("file", "the form has no file in the field 'file', or it was cut short")
        self._file.seek(0)
        return Upload(
            key=key,
            file=self._file,
            file_bytes=self.file_bytes,
            filename=_decode_text(self._filename),
            fields=self._fields,
        )

    def _finish_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, self._disposition = parse_options_header(bytes(self._header_value))
        self._header_name.clear()
        self._header_value.clear()

    def _start_part(self) -> None:
        if b"name" not in self._disposition:
            raise ProtocolError("the form cannot be read: a part's Content-Disposition has no name")
        if b"filename" in self._disposition:
            if self._filename is not None:
                raise FieldError("file", "the form may have only one file")
            self._filename = self._disposition[b"filename"]
        elif self._field_count >= MAX_FIELDS:
            raise LimitError(f"the form may have {MAX_FIELDS} fields at most")

    def _append_part_data(self, data: bytes, start: int, end: int) -> None:
        if b"filename" in self._disposition:
            self._file.write(memoryview(data)[start:end])
            self.file_bytes += end - start
            self.text_bytes -= end - start
        elif len(self._field_value) + end - start > MAX_FIELD_BYTES:
            name = _decode_text(self._disposition[b"name"][:40])
            raise LimitError(f"the field {name!r} may have {MAX_FIELD_BYTES} bytes at most")
        else:
            self._field_value += data[start:end]

    def _finish_part(self) -> None:
        name = self._disposition[b"name"]
        if b"filename" in self._disposition:
            self._is_file_complete = name == b"file"
            self._file.flush()
        else:
            self._fields[name].append(bytes(self._field_value))
            self._field_count += 1
            self._field_value.clear()
        self._disposition = {}
