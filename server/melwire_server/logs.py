"""Structured logs on standard error. Callers pass fields as `extra`, and never a transcript or an API key."""

import json
import logging
import os
from datetime import UTC, datetime

_BUILTIN_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class StructuredFormatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {name: value for name, value in vars(record).items() if name not in _BUILTIN_RECORD_ATTRIBUTES}
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {"time": timestamp, "level": record.levelname.lower(), "message": record.getMessage(), **fields}
            return json.dumps({**entry, "trace": traceback} if traceback else entry, default=str)
        pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
        line = " ".join([timestamp, record.levelname, record.getMessage(), *pairs])
        return f"{line}\n{traceback}" if traceback else line


def configure_logging(log_format: str, level: int = logging.INFO) -> None:
    if log_format == "json":  # the progress bars of the model's download and conversion would corrupt the lines
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    handler = logging.StreamHandler()
    handler.setFormatter(StructuredFormatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("melwire_server").setLevel(level)
