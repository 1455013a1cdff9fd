"""The real HAProxy with the shipped configuration, and a name server that lists its workers. All on loopback."""

import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from dpkt import dns

from support.servers import Server, find_free_port, wait_until

CONFIG_PATH = Path(__file__).parents[2] / "deploy" / "haproxy.cfg"
DNS_RESPONSE_FLAGS = 0x8180


class Worker(Server):
    """A server with its own loopback address, since a balancer's workers all have the same ports."""

    def __init__(self, directory, host, ports, *arguments, env=None):
        super().__init__(directory, env=env)
        self.host = host
        self.port, self.grpc_port = ports
        self.http_url = self.get_url("http")
        self._arguments = ["--host", host, "--port", self.port, "--grpc-port", self.grpc_port, *arguments]

    def get_url(self, transport):
        return f"{transport}://{self.host}:{self.get_port(transport)}"


def create_workers(directory, count, *arguments, env=None):
    ports = (find_free_port(), find_free_port())
    return [Worker(directory, f"127.0.0.{2 + index}", ports, *arguments, env=env) for index in range(count)]


class _DnsHandler(socketserver.BaseRequestHandler):
    def handle(self):
        datagram, sock = self.request
        query = dns.DNS(datagram)
        question = query.qd[0]
        matches = self.server.workers if (question.name, question.type) == ("worker", dns.DNS_A) else []
        records = [dns.DNS.RR(name=question.name, ip=socket.inet_aton(worker.host)) for worker in matches]
        sock.sendto(bytes(dns.DNS(id=query.id, op=DNS_RESPONSE_FLAGS, qd=query.qd, an=records)), self.client_address)


class _StatusFrontend(Server):
    """HAProxy's status port. It inherits only the HTTP helpers."""

    def __init__(self):
        self.port = find_free_port()
        self.http_url = f"http://127.0.0.1:{self.port}"


class Balancer(Server):
    """Append to `workers` to scale out. `pem` enables TLS, and `env` holds other variables of haproxy.cfg."""

    def __init__(self, directory, workers, pem=None, env=None):
        super().__init__(directory, env=env)
        self.workers = workers
        self.status = _StatusFrontend()
        self._env |= {
            "BALANCER_PORT": self.port,
            "BALANCER_GRPC_PORT": self.grpc_port,
            "STATUS_PORT": self.status.port,
            "WORKER_PORT": workers[0].port,
            "WORKER_GRPC_PORT": workers[0].grpc_port,
            **({"BALANCER_PEM": pem} if pem else {}),
        }

    def start(self):
        with ExitStack() as stack:
            name_server = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), _DnsHandler))
            name_server.workers = self.workers
            threading.Thread(target=name_server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(name_server.shutdown)
            env = {name: str(value) for name, value in self._env.items()}
            env["NAMESERVER"] = f"127.0.0.1:{name_server.server_address[1]}"
            log = stack.enter_context(self.log_path.open("a"))
            self.process = subprocess.Popen(["haproxy", "-db", "-f", CONFIG_PATH], stdout=log, stderr=log, env=env)
            stack.callback(super().kill)
            self.wait_for_workers(len(self.workers))
            self._cleanup = stack.pop_all()
        return self

    def kill(self):
        self._cleanup.close()

    def wait_for_workers(self, worker_count):
        """Wait until exactly `worker_count` workers are up in both the HTTP and the gRPC proxy."""

        def has_worker_count():
            assert self.process.poll() is None, self.log
            with suppress(OSError):
                counts = [
                    self.status.get_metric("haproxy_backend_active_servers", proxy=name) for name in ("http", "grpc")
                ]
                return counts == [worker_count, worker_count]

        wait_until(has_worker_count)
