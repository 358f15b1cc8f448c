"""Three sites with files, each party in a namespace, and every message that the other parties receive."""

import io
import json
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import pairwise, product

import numpy as np
import pytest
import tomli_w
from scipy.special import expit

from checkout import ROOT
from expunge import v1 as pb
from expunge.features.schema import Schema
from expunge.runtime.keys.identity import load_envelope_key
from namespaces import Network, addresses_of, wait_for_line
from oracles import openable, query
from received.reading import Secrets, messages_in, nested, opened
from simulations import COMMAND

pytestmark = pytest.mark.usefixtures("may_make_namespaces")

SITES = {"north": 61, "south": 67, "west": 73}
# `north` leads one model and is a site too. `lead` leads the other, and has no file.
WATCHED = ("controller", "auditor", "lead", "north")
ADDRESSES = addresses_of("controller", "auditor", "lead", *SITES, "desk")
COLUMNS, CLASSES, MODELS = "abcdefgh", ("recovered", "relapsed"), ("screening", "risk")
SCHEMA = Schema.model_validate(
    {"classes": CLASSES, "columns": [{"type": "number", "name": c, "low": 0, "high": 1024} for c in COLUMNS]}
)
RECORDING = "received.jsonl"
SCENARIO = """
processors = [{{ name = "lead" }}, {sites}]
models = [
    {{ name = "screening", kind = "exact", audit = "q1", holder = "north", {trained} }},
    {{ name = "risk", kind = "logistic", audit = "q2", holder = "lead", {trained} }},
]
data = {{ label = "outcome", subject = "id", holdout = 0.3{path} }}
{schema}
"""


class Person:
    """The id and each cell are long enough to be found nowhere by chance."""

    def __init__(self, site, number, random):
        self.site, self.id = site, f"patient-{site}-{number:03}"
        self.cells = [f"{value:.8f}" for value in random.uniform(100, 1000, len(COLUMNS))]
        self.label = CLASSES[int(float(self.cells[0]) + random.normal(0, 200) > 700)]
        self.steps = SCHEMA.encode([dict(zip(COLUMNS, self.cells, strict=True))])[0].astype(np.int64)

    def line(self):
        return ",".join([self.id, *self.cells, self.label])


class Deployment:
    def __init__(self, hosts, *, masked=True, at_sites=True):
        random, self.hosts = np.random.default_rng(0), hosts
        self.people = [Person(site, row, random) for site, count in SITES.items() for row in range(count)]
        (hosts.host("desk") / "people.csv").unlink()
        for host in SITES if at_sites else ["desk"]:
            lines = [person.line() for person in self.people if host in (person.site, "desk")]
            hosts.host(host).mkdir(exist_ok=True)
            (hosts.host(host) / "own.csv").write_text("\n".join([f"id,{','.join(COLUMNS)},outcome", *lines]))
        hosts.scenario.write_text(
            SCENARIO.format(
                sites=", ".join(f'{{ name = "{site}"{", data = true" * at_sites} }}' for site in SITES),
                trained=f"sites = {[*SITES]}{', masked = false' * (not masked)}",
                path=', path = "own.csv"' * (not at_sites),
                schema=tomli_w.dumps({"schema": SCHEMA.model_dump(mode="json", exclude_none=True)}),
            )
        )
        hosts.parties = (*hosts.parties[:2], *((name, "processor") for name in ("lead", *SITES)))

        def options(name):
            own = ["--scenario", hosts.scenario, "--data", hosts.host(name) / "own.csv"]
            return ["--address", f"{ADDRESSES[name]}:50051", *(own if at_sites and name in SITES else [])]

        hosts.lay_out(options)
        # Inside its namespace, a host has its own folder in place of the root.
        for name in ADDRESSES:
            for path in hosts.folder(name).glob("*.toml"):
                path.write_text(path.read_text().replace(str(hosts.host(name)), str(hosts.root)))

    @contextmanager
    def trained(self, *launch):
        """Everyone is enrolled, both models are sealed and measured, and the records are deleted."""
        recorder = [sys.executable, ROOT / "tests/received/recorder.py", RECORDING, *launch]
        with ExitStack() as stack:
            network = Network(self.hosts, stack, ADDRESSES)
            servers = [
                network.start(name, *recorder, "serve", role, "--config", "expunge/party.toml")
                for name, role in self.hosts.parties
            ]
            for server in servers:
                wait_for_line(server, "is serving")
            network.run("desk", COMMAND, "set-up", "expunge")
            self.secrets = Secrets(CLASSES)
            self._note_records()
            self._note_sums()
            yield network

    def received(self, name):
        return messages_in(self.hosts.host(name) / RECORDING)

    def read_by(self, name, key_of=None):
        """The secrets of others in all that it has received, each with the call that brought it."""
        key_of, found = key_of or name, set()
        key = load_envelope_key(self.hosts.folder(key_of) / "identity" / "envelope.key")
        own = {name, *(person.id for person in self.people if person.site == name)}
        for message in set(self.received(name)):
            for data in (
                with_every_class(message),
                message.headers,
                *opened(message.data, key_of, key, MODELS),
            ):
                found |= {(what, whose, message.method) for what, whose in self.secrets.found_in(data)}
        return {each for each in found if each[1] not in own}

    def _note_records(self):
        blobs = (blob for site in SITES for blob in openable(self.hosts.folder(site)).values())
        batches = [pb.KeptBatch.FromString(blob) for blob in blobs if blob.endswith(b"custody 1")]
        parts = [part for batch in batches for part in batch.parts]
        for part in parts:
            self.secrets.add_strings("salt", part.id, part.salt)
        for person in self.people:
            texts, doubles = map(str.encode, person.cells), (np.float64(c).tobytes() for c in person.cells)
            rows = [*(person.steps.astype(sort) for sort in ("<i2", "<i8", "<f8")), person.steps / 1024]
            self.secrets.add_strings("cell", person.id, person.id.encode(), *texts, *doubles)
            self.secrets.add_strings("encoded row", person.id, *(row.tobytes() for row in rows))
        leaves = {
            pseudonym for (pseudonym,) in query(self.hosts.folder("lead"), "select pseudonym from leaves")
        }
        ids = {part.id for part in parts if part.claim.pseudonym in leaves}
        self.members = [person for person in self.people if person.id in ids]

    def _note_sums(self):
        """Each site's answer to each round, worked out here from its members and the θ that it was sent."""
        rounds = [m.data for m in self.received("west") if (m.side, m.method) == ("request", "Exchange")]
        arrays = [s for data in rounds for strings in nested(data) for s in strings if s[:6] == b"\x93NUMPY"]
        sent = [np.load(io.BytesIO(array)) for array in dict.fromkeys(arrays)]
        thetas = [array[:, 0] for array in sent if array.shape == (SCHEMA.layout.width + 1, 1)]
        assert len(thetas) > 3
        for site in {person.site for person in self.members}:
            own = [person for person in self.members if person.site == site]
            steps = np.array([[*person.steps, 1024] for person in own])
            targets = np.array([[person.label == name for name in CLASSES] for person in own], int)
            self.secrets.add_array("gram", site, steps.T @ steps)
            self.secrets.add_array("moments", site, steps.T @ targets)
            counts = targets.sum(axis=0)
            self.secrets.add_strings(
                "counts", site, *(counts.astype(sort).tobytes() for sort in ("<i8", "<f8"))
            )
            features = steps / 1024
            for number, (theta, following) in enumerate(pairwise([*thetas, thetas[-1]])):
                chances = expit(features @ theta)
                gradient = features.T @ (chances - targets[:, 1])
                hessian = features.T @ (features * (chances * (1 - chances))[:, None])
                self.secrets.add_array(f"gradient {number}", site, gradient)
                self.secrets.add_array(f"hessian {number}", site, hessian)
                if np.linalg.norm(theta - following) > 1e-3:
                    self.secrets.add_array(
                        f"evidence {number}", site, hessian @ (theta - following) - gradient
                    )

    def sums(self, *names):
        """These sums of every site, in every round."""
        return {(what, site) for (what, site), _ in self.secrets.arrays if what.startswith(names)}


def with_every_class(message):
    """Its data. An evaluation gives a recall only for a class that many have, and that is no label."""
    if (message.side, message.method) != ("reply", "Evaluate"):
        return message.data
    evaluation = pb.Evaluation.FromString(message.data)
    for figures, name in product((evaluation.counts, evaluation.recalls), CLASSES):
        figures.setdefault(name, 0)
    return evaluation.SerializeToString()


def kinds_of(found):
    return {(what, whose) for what, whose, _ in found}


def each_of(whats, whoses):
    return {(what, whose) for what in whats for whose in whoses}


def assert_nothing_was_missed(deployment):
    """Every call in any party's journal is in the recordings of both its ends."""
    journalled = {name: Counter() for name in ADDRESSES}
    for name, _ in deployment.hosts.parties:
        journal = (deployment.hosts.folder(name) / "journal.jsonl").read_text()
        for event in map(json.loads, journal.splitlines()):
            if event["event"] == "call":
                journalled[name]["request", event["method"]] += 1
                journalled.get(event["caller"], Counter())["reply", event["method"]] += 1
    for name in WATCHED:
        assert {side for side, _ in journalled[name]} == {"request", "reply"}
        assert journalled[name] - Counter((m.side, m.method) for m in deployment.received(name)) == {}


def test_no_record_and_no_sites_sums_arrive_until_someone_asks_to_be_erased(hosts):
    deployment = Deployment(hosts)
    with deployment.trained() as network:
        assert network.run("lead", "ls", hosts.root).split() == ["expunge", RECORDING]
        assert {name: deployment.read_by(name) for name in WATCHED} == {name: set() for name in WATCHED}
        assert_nothing_was_missed(deployment)
        assert {"Exchange", "AnswerSums", "Evaluate"} <= {m.method for m in deployment.received("west")}
        # The controller has everyone's escrow, which only the auditor's key would open.
        escrow = each_of(["encoded row", "salt"], [person.id for person in deployment.people])
        assert kinds_of(deployment.read_by("controller", key_of="auditor")) >= escrow

        erased = deployment.members[-1]
        network.run("desk", COMMAND, "kit", "expunge", erased.id, "--out", "kit.json")
        said = network.run("desk", COMMAND, "erase", "expunge", erased.id, "--json")
    (request,) = json.loads(said)["requests"]
    assert {v["audit"]: v["verdict"] for v in request["verdicts"]} == {"q1": "verified", "q2": "verified"}
    desk, kit = hosts.folder("desk"), hosts.host("desk") / "kit.json"
    checks = ["--trust", hosts.ca / "auditor.pub", "--kit", kit, "--log", desk / "log.txt"]
    assert "The certificate is valid" in hosts.run("verify", desk / request["certificate"], *checks)
    theirs = each_of(["encoded row", "salt"], [erased.id]) | {("labels", "anyone")}
    read = {name: kinds_of(deployment.read_by(name)) for name in WATCHED}
    assert read == dict.fromkeys(WATCHED, theirs) | {"controller": set()}


def test_with_masking_off_the_leads_are_seen_to_get_each_sites_sums(hosts):
    with (deployment := Deployment(hosts, masked=False)).trained():
        exact = each_of(["gram", "moments", "counts"], ["south", "west"])
        assert kinds_of(deployment.read_by("north")) == exact
        logistic = deployment.sums("gradient", "hessian") | each_of(["counts"], SITES)
        assert kinds_of(deployment.read_by("lead")) == logistic


def test_with_empty_masks_the_sums_are_seen_in_their_words_and_at_the_seal(hosts):
    with (deployment := Deployment(hosts)).trained("--empty-masks"):
        assert kinds_of(deployment.read_by("lead")) >= deployment.sums("gradient", "hessian", "evidence")
        sealed = kinds_of(deployment.read_by("auditor"))
        assert sealed >= deployment.sums("gram", "moments")
        assert {site for _, site in sealed & deployment.sums("hessian")} == set(SITES)


def test_as_custodian_the_controller_is_seen_to_get_every_record(hosts):
    with (deployment := Deployment(hosts, at_sites=False)).trained():
        found = kinds_of(deployment.read_by("controller"))
        assert found >= each_of(["encoded row"], [p.id for p in deployment.people]) | {("labels", "anyone")}
