"""The server that a command starts as a subprocess. It prints one line of JSON, and exits when its stdin closes."""

import asyncio
import json
import logging
import os
import sys
import threading

from melwire.errors import MelwireError
from melwire_server.logs import configure_logging
from melwire_server.server import configure_process, serve_until_stopped
from melwire_server.settings import Settings

# The other variables (ports, TLS, the sink) configure a public server, and must not apply to this one.
INHERITED_VARIABLES = {
    f"MELWIRE_{name}" for name in ("MODEL", "CACHE_DIR", "TABLES", "WORKERS", "PAUSE_MS", "PARTIAL_MS")
}


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    options = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name in list(os.environ):
        if name.upper().startswith("MELWIRE_") and name not in INHERITED_VARIABLES:
            del os.environ[name]
    configure_logging("text", logging.WARNING)
    configure_process()
    try:
        settings = Settings.from_options(port=0, grpc_port=0, **options)
        asyncio.run(serve_until_stopped(settings, asyncio.Event(), lambda urls: print(json.dumps(urls), flush=True)))
    except MelwireError as error:
        print(json.dumps({"error": str(error)}), flush=True)
    os._exit(1)


if __name__ == "__main__":
    main()
