"""Starts a server on loopback, for commands that are run without --server."""

import importlib.util
import json
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from melwire.errors import ModelError
from melwire.extras import require_extra


@dataclass
class EmbeddedServer:
    api_key: str
    process: subprocess.Popen[str]

    @cached_property
    def urls(self) -> dict[str, str]:
        """The URL of each gateway. This blocks until the server is ready."""
        assert self.process.stdout
        response: dict[str, str] = json.loads(self.process.stdout.readline() or "{}")
        if "websocket" not in response:
            raise ModelError(response.get("error", "the embedded server exited before it was ready"))
        return response


@contextmanager
def start_embedded_server(tables: Sequence[Path] = ()) -> Iterator[EmbeddedServer]:
    """Run it as a subprocess, which has its own GIL. Its API key is random, so other local users cannot connect."""
    with require_extra("server", "running without --server"):
        for module in ("onnxruntime", "fastapi", "pydantic_settings", "grpc_health"):
            if importlib.util.find_spec(module) is None:
                raise ModuleNotFoundError(name=module)
    api_key = secrets.token_hex(16)
    command = [sys.executable, "-P", "-m", "melwire_server.embedded"]
    # In a new session, so that Ctrl-C reaches only the command, which may still be waiting for its last final.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            settings = {"api_key": [api_key], "tables": list(map(str, tables))}
            print(json.dumps(settings), file=process.stdin, flush=True)
            yield EmbeddedServer(api_key, process)
        finally:
            process.kill()
