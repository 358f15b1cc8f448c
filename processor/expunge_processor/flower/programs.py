"""Running a SuperLink or a SuperNode for the length of one training.

Both run with `--isolation process`, in which they only carry messages and leave the apps to an outside
executor. The processor is that executor. So it runs its own apps and never code that it was sent, and a
site's records stay in the site's memory.
"""

import ipaddress
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import httpx
from cryptography import x509
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.interceptors.http import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import (
    ProtobufCall,
    ProtobufClient,
    ProtobufClientInterceptor,
    ProtobufRequestContext,
)
from flwr.supercore.runtime import RuntimeHttpClient

from expunge.errors import ExpungeError, Reason
from expunge.runtime.config import join_address
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller
from expunge.runtime.party import Party
from expunge.runtime.storage.files import write_secret
from expunge.vocabulary import Role
from expunge_processor.flower import launcher

HttpClient = TypeVar("HttpClient", bound=ProtobufClient)

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 10
LOOPBACK = "127.0.0.1"

# Flower's HTTP clients cannot be told in any other way to ignore a user's proxy.
os.environ["no_proxy"] = "*"


class Program:
    """One SuperLink or SuperNode process. Its folder holds only keys, which are deleted with it."""

    def __init__(self, party: Party, name: str, host: str, port: int | None, known_as: str) -> None:
        self.title, self._name, self._host = f"{name} at {party.name}", name, host
        self.port = self._free_port(port or 0)
        local = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
        self._address, self._secret = join_address(local, self.port), secrets.token_hex(32)
        self.home = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=party.folder)).resolve()
        write_secret(self.home / launcher.SECRET, self._secret.encode())
        # Nothing else has a certificate from this authority, so to trust it is to trust this one program.
        owner, names = Caller(Role.PROCESSOR, party.name), map(_alternative_name, {local, known_as})
        Authority.create().issue(owner, self.home, also=names)
        self.authority = (self.home / "ca.pem").read_bytes()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *arguments: str) -> None:
        options = {
            "--isolation": "process",
            "--host": self._host,
            "--port": self.port,
            "--ssl-ca-certfile": "ca.pem",
            "--ssl-certfile": "tls.pem",
            "--ssl-keyfile": "tls.key",
            "--superexec-auth-secret-file": launcher.SECRET,
        }
        command = [sys.executable, "-P", "-m", launcher.__name__, self._name, *arguments]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
        # Its log is dropped, because Flower names a message by a hash of its payload.
        self._process = subprocess.Popen(
            [*command, *(f"{option}={value}" for option, value in options.items())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=self.home,
            env=environment | {"FLWR_HOME": str(self.home)},
            process_group=0,
        )

    def check(self) -> None:
        if self._process and self._process.poll() is not None:
            raise ExpungeError(Reason.UNAVAILABLE, f"{self.title} has stopped")

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        shutil.rmtree(self.home, ignore_errors=True)

    def client(self, client_type: type[HttpClient], *interceptors: ProtobufClientInterceptor) -> HttpClient:
        """It has none of Flower's retries, which answer a refusal by ending the process."""
        return client_type.from_server_address(self._address, False, self.authority, [self, *interceptors])

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers[launcher.SECRET_HEADER] = self._secret
        return call_next(context)

    def executor(self) -> RuntimeHttpClient:
        methods = ["/flwr.proto.Runtime/AcquireTask"]
        proof = SuperExecAuthHttpInterceptor(master_secret=self._secret.encode(), protected_methods=methods)
        return self.client(RuntimeHttpClient, proof)

    def acquire(self, executor: RuntimeHttpClient, task_types: Sequence[str]) -> str | None:
        """The token of a waiting task, or the empty string. None while the program is starting."""
        self.check()
        try:
            return executor.AcquireTask(AcquireTaskRequest(supported_task_types=task_types)).token
        except httpx.ConnectError:
            return None

    @contextmanager
    def task(self, token: str) -> Iterator[RuntimeHttpClient]:
        """A client for an acquired task, which is kept alive meanwhile."""
        done = threading.Event()

        def send_heartbeats() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                with suppress(httpx.HTTPError):
                    client.SendTaskHeartbeat(SendTaskHeartbeatRequest())

        with self.client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:
            (sender := threading.Thread(target=send_heartbeats, daemon=True)).start()
            try:
                yield client
            finally:
                done.set()
                sender.join()

    def _free_port(self, port: int) -> int:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            with socket.create_server((self._host, port), family=family) as trial:
                return int(trial.getsockname()[1])
        except OSError:
            message = f"{self.title} cannot listen on {join_address(self._host, port)}: the port is in use"
            raise ExpungeError(Reason.UNAVAILABLE, message) from None


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
