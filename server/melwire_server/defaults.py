"""Default values of the server's options.

This module imports no dependency, so `melwire --help` can show the values on an install that has no pydantic.
"""

from typing import Final

HOST = "127.0.0.1"
PORT = 8800
GRPC_PORT = 8801
BACKEND = "local"
DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
PAUSE_MS = 500
PARTIAL_MS = 300
MAX_STREAMS = 4000
MAX_AUDIO_CONNECTIONS = 256
MAX_UPLOAD_MB = 4096
MAX_UPLOAD_HOURS = 12
IDLE_SECONDS = 60
DRAIN_NOTICE_SECONDS = 0
DRAIN_SECONDS = 20
LOG_FORMAT: Final = "text"
