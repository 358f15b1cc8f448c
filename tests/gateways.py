"""A gateway served from a thread, a receiver for its callbacks, and OpenDSR's requests."""

import base64
import json
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from expunge_gateway.config import GatewayConfig
from expunge_gateway.listening import listen
from expunge_gateway.server import server_for
from expunge_gateway.service import Gateway
from expunge_sim.fleets import gateway as simulated
from mishaps import eventually
from simulations import scenario, trained

PEOPLE = [f"CANARY-{number}" for number in range(60)]
SCHEMA = {
    "columns": [
        {"type": "number", "name": "age", "low": 0, "high": 100},
        {"type": "number", "name": "net income", "low": 0, "high": 5_000, "bins": 2},
        {"type": "category", "name": "town", "values": ["Oslo", "Bergen"]},
    ]
}
RECORD = {"age": 41, "net income": 1234.5, "town": "Oslo"}


def email_of(subject):
    return f"{subject.lower()}@example.org"


def customers(folder, **settings):
    """A scenario of `PEOPLE`. The last two share an email address."""
    rng, lines = np.random.default_rng(0), ["id,E-mail,age,net income,town,bought"]
    for subject, owner in zip(PEOPLE, [*PEOPLE[:-1], PEOPLE[-2]], strict=True):
        age, income, town = rng.integers(18, 90), rng.integers(5_000), rng.choice(["Oslo", "Bergen"])
        lines.append(f"{subject},{email_of(owner)},{age},{income},{town},{'yes' if age > 50 else 'no'}")
    (path := folder / "customers.csv").write_text("\n".join(lines))
    data = {"path": path, "label": "bought", "subject": "id", "skip": ["E-mail"], "limit": None}
    return scenario(data=data, **{"schema": SCHEMA, "recheck_seconds": 3_600} | settings)


def configure(home, **settings):
    config = GatewayConfig.load(home / "gateway.toml").model_dump() | settings
    (home / "gateway.toml").write_text(GatewayConfig.parse(config, "the test").toml())


def request_for(value, kind="erasure", identity_type="controller_customer_id", **more):
    identity = {"identity_type": identity_type, "identity_value": value, "identity_format": "raw"}
    return {
        "regulation": "gdpr",
        "subject_request_id": str(uuid.uuid4()),
        "subject_request_type": kind,
        "submitted_time": "2027-01-01T09:00:00Z",
        "subject_identities": [identity],
    } | more


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Caller(httpx.Client):
    """Calls a gateway with a token."""

    def __init__(self, url, token, **options):
        super().__init__(base_url=url, headers=bearer(token), trust_env=False, timeout=60, **options)

    def send_request(self, request):
        reply = self.post("/v2/requests", json=request)
        assert reply.status_code == 201, reply.text
        return request["subject_request_id"]

    def status(self, request_id):
        reply = self.get(f"/v2/requests/{request_id}")
        assert reply.status_code == 200, reply.text
        return reply.json()

    def ended(self, request_id):
        """The status, once it is `completed` or `cancelled`."""
        eventually(lambda: self.status(request_id)["request_status"] in ("completed", "cancelled"))
        return self.status(request_id)

    def carry_out(self, *arguments, **more):
        return self.ended(self.send_request(request_for(*arguments, **more)))

    def predict(self, *records, model="model"):
        return self.post(f"/v1/models/{model}/predict", json={"records": records})

    def assert_signed(self, headers, body, signature=None):
        """As the specification has a receiver check it."""
        pem = self.get(self.get("/v2/discovery").json()["processor_certificate"]).content
        signature = base64.b64decode(signature or headers["X-OpenDSR-Signature"])
        key = x509.load_pem_x509_certificate(pem).public_key()
        key.verify(signature, body, padding.PKCS1v15(), hashes.SHA256())
        assert headers["X-OpenDSR-Processor-Domain"] == self.base_url.host


def said(status):
    """What the gateway adds to a status."""
    return next(iter(status.get("extensions", {"": {}}).values()))


def failure(reply):
    """An error's status, reason and field."""
    (cause,) = (error := reply.json()["error"])["errors"]
    assert error["code"] == reply.status_code
    return reply.status_code, cause["reason"], cause.get("field")


@contextmanager
def served(home, token=None, **options):
    """A `Caller` of the gateway with this folder. Its `gateway` is the service itself."""
    config = GatewayConfig.load(home / "gateway.toml")
    with Gateway(home, config) as gateway, listen(config) as listener:
        server = server_for(gateway)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with Caller(config.base_url, token or (home / "token").read_text(), **options) as caller:
                caller.gateway, caller.home = gateway, home
                yield caller
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def with_gateway(folder, plan, **settings):
    """A trained simulation's client, and a `Caller` of its gateway, whose erasures begin at once."""
    with ExitStack() as stack:
        client = stack.enter_context(trained(folder, plan))
        simulated.create(client.folder)
        configure(folder / "gateway", **{"pending_seconds": 0} | settings)
        yield client, stack.enter_context(served(folder / "gateway"))


class Receiver(ThreadingHTTPServer):
    """Takes callbacks on loopback. It gives each of `refusals` in turn, and from then on `answer`."""

    def __init__(self, *refusals, redirect=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.refusals, self.redirect, self.answer = list(refusals), redirect, 202
        self.url, self.attempts, self.taken = f"http://127.0.0.1:{self.server_port}/callbacks", [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def statuses(self, request_id):
        bodies = (json.loads(body) for _, body in self.taken)
        return [each["request_status"] for each in bodies if each["subject_request_id"] == request_id]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, call = self.server, (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        status = server.refusals.pop(0) if server.refusals else server.answer
        server.taken += [call] * (status < 300)
        server.attempts.append(call)
        self.send_response(status)
        self.send_header("Location", server.redirect)
        self.end_headers()

    def log_message(self, *arguments):
        pass
