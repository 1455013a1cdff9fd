"""Runs real servers and commands as subprocesses, on loopback."""

import os
import random
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.requirements import require_program

MELWIRE = [sys.executable, "-m", "melwire"]
_allocated_ports = set()


def find_free_port():
    """Return a port below the ephemeral range, so that it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            if port not in _allocated_ports and probe.connect_ex(("127.0.0.1", port)):
                _allocated_ports.add(port)
                return port


def run_melwire(*arguments, env=None, **options):
    command = [*MELWIRE, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "text": True, "timeout": 600, **options}
    return subprocess.run(command, capture_output=True, env={**os.environ, **(env or {})}, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {seconds} s"
        time.sleep(0.05)
    return result


class Server:
    """`melwire serve` with additional `arguments`. It keeps its ports when it is started again."""

    def __init__(self, directory, *arguments, env=None):
        self.port = find_free_port()
        self.grpc_port = find_free_port()
        self.log_path = directory / f"server-{self.port}.log"
        self.http_url = f"http://127.0.0.1:{self.port}"
        self._arguments = ["--port", self.port, "--grpc-port", self.grpc_port, *arguments]
        self._env = {**os.environ, **(env or {})}

    def get_url(self, transport):
        return f"{transport}://127.0.0.1:{self.get_port(transport)}"

    def get_port(self, transport):
        return self.grpc_port if transport.startswith("grpc") else self.port

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self):
        self.log_path.touch()
        ready_count = self.log.count("Ready")
        with self.log_path.open("a") as log:
            command = [*MELWIRE, "serve", *map(str, self._arguments)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, env=self._env)
        try:
            wait_until(lambda: self.log.count("Ready") > ready_count or self.process.poll() is not None, 900)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def fetch_path(self, path, headers=None):
        request = urllib.request.Request(self.http_url + path, headers=headers or {})
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch_path("/metrics")[1])
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def read_resident_mb(self):
        """Anonymous memory, in MiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) / 1024

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def create_certificate(directory):
    """Return a self-signed certificate for 127.0.0.1 and `worker`, and the flags that serve with it."""
    require_program("openssl")
    cert = directory / "cert.pem"
    key = directory / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=melwire"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:worker"]
    subprocess.run([*command.split(), *extensions, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, ["--tls-cert", cert, "--tls-key", key]
