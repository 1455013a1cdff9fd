"""A Hugging Face hub on loopback. Every file's content is its commit and name, and each reply closes its connection."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAIN_COMMIT = "a" * 40
WEIGHTS_FILENAME = "model.safetensors"


class MockHub(ThreadingHTTPServer):
    def __init__(self, home_directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.home_directory = home_directory
        self.filenames = {"config.json", "tokenizer.json", WEIGHTS_FILENAME}
        self.request_count = 0
        self.weights_requested = threading.Event()
        self.weights_released = threading.Event()  # while this is clear, a download of the weights stalls
        self.weights_released.set()

    def build_environment(self, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "MELWIRE_"))}
        return {
            **inherited,
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(self.home_directory),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DOWNLOAD_TIMEOUT": "3600",
            "MELWIRE_CACHE_DIR": str(self.home_directory / "converted"),
            **variables,
        }

    def list_partial_files(self):
        return list(self.home_directory.rglob("*.incomplete"))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.weights_released.set()

    def handle_error(self, *_):
        pass  # an interrupted client resets its connection


class _RequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_headers()

    def do_GET(self):
        content = self._send_headers()
        if self.path.endswith(WEIGHTS_FILENAME):
            self.server.weights_requested.set()
            self.server.weights_released.wait(120)
        self.wfile.write(content)

    def log_message(self, *_):
        pass

    def _send_headers(self):
        self.server.request_count += 1
        revision, _, filename = self.path.partition("/resolve/")[2].partition("/")
        commit = MAIN_COMMIT if revision == "main" else revision
        exists = filename in self.server.filenames
        content = f"{commit} {filename}".encode() if exists else b""
        self.send_response(200 if exists else 404)
        if not exists:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content
