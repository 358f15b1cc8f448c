"""Real processes under a memory cap, and a well-formed example of every call that they serve."""

import csv
import resource
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass

import grpc
import pytest
from google.protobuf.message import Message

from corrections import outsiders, rectified
from expunge import limits
from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.client.sites import SiteCalls
from expunge.client.subject import site_enrollee
from expunge.errors import ExpungeError
from expunge.evidence.signing import Signer
from expunge.protocol import wire
from expunge.runtime import transport
from expunge.runtime.config import IDENTITY
from expunge.runtime.keys.identity import Credential, load_signing_key
from expunge.runtime.peers import Peers
from expunge.v1.data_pb2 import Chunk, Empty, Ranking, Records
from expunge.v1.statements_pb2 import Order, RankOrder
from expunge.vocabulary import Exemption, Ground, Right
from expunge_controller.subjects import sources
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_processor.config import ProcessorConfig, SiteData
from expunge_sim.client import Client
from expunge_sim.faults.fleet import FaultyFleet
from simulations import bundled, scenario, started

MEMORY_CAP = 1536 * limits.MIB


@dataclass(frozen=True)
class Example:
    party: str
    caller: str
    path: str
    bulk: bool
    request: Message


class Target:
    def __init__(self, client, examples):
        self.client, self.examples, folder = client, examples, client.folder
        self.pids = {name: client.fleet.pid(name) for name in client.fleet.names}
        homes = {name: folder.party(name) / IDENTITY for name in self.pids}
        self.signers = {name: Signer(name, load_signing_key(homes[name] / "signing.key")) for name in homes}
        self.peers = {name: Peers(folder.directory, Credential.load(home)) for name, home in homes.items()}
        self.peers |= {name: getattr(client, name) for name in ("operator", "subject", "customer")}
        self.stores = {name: sqlite3.connect(folder.party(name) / "store.sqlite") for name in self.pids}

    def send_frames(self, method, frames):
        """The reason for which a call is refused, or None. A call that is not bulk takes one frame."""
        example = self.examples[method]
        channel = self.peers[example.caller].channel(self.client.fleet.entry(example.party))
        try:
            if example.bulk:
                list(channel.stream_stream(example.path)(iter(frames), timeout=60))
            else:
                channel.unary_unary(example.path)(*frames, timeout=60)
        except grpc.RpcError as error:
            return transport.unpack_error(error, example.party).reason.name
        return None

    def send(self, method, request):
        data = request if isinstance(request, bytes) else request.SerializeToString()
        pieces = (data[start : start + limits.MIB] for start in range(0, len(data), limits.MIB))
        chunks = (Chunk(data=piece).SerializeToString() for piece in pieces)
        return self.send_frames(method, chunks if self.examples[method].bulk else [data])

    def state(self):
        """It differs after any commit that writes, any change to a blob, and any party's death."""
        return {
            name: (
                self.client.fleet.pid(name),
                store.execute("PRAGMA data_version").fetchone(),
                sorted(path.name for path in (self.client.folder.party(name) / "keys").iterdir()),
            )
            for name, store in self.stores.items()
        }

    def close(self):
        for thing in (*self.peers.values(), *self.stores.values()):
            thing.close()


def record(server, examples):
    """Keep the largest request of each method."""
    dispatch, service = server.dispatch, server.servicer.descriptor

    def recording(method, request, caller):
        if method not in examples or request.ByteSize() > examples[method].request.ByteSize():
            path, bulk = f"/{service.full_name}/{method}", service.methods_by_name[method].client_streaming
            copy = type(request).FromString(request.SerializeToString())
            examples[method] = Example(server.party.name, caller.name, path, bulk, copy)
        return dispatch(method, request, caller)

    server.dispatch = recording


def give_a_file(client, site):
    """Make a site the custodian of twelve more people, and restart it."""
    table, path = bundled("breast-cancer"), client.folder.party(site) / "party.toml"
    rows = [[*table.records[row].values(), table.labels[row]] for row in range(300, 312)]
    with path.with_name("people.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*table.columns, "label"], *rows])
    data = SiteData(path="people.csv", label="label", system_of_record=True)
    client.fleet.stop(site)
    path.write_text(ProcessorConfig.load(path).model_copy(update={"data": data}).toml())
    client.fleet.start(site)


def propose_a_schema(client, calls, pseudonym):
    """The schema that is in force. It is given up again, so that the switch is refused."""
    schema, change_id = client.folder.schema, "1" * 32
    client.propose_schema(pb.SchemaProposal(change_id=change_id, schema=schema.model_dump_json()))
    [committed] = calls.encode_again(pb.EncodeRequest(change_id=change_id, pseudonyms=[pseudonym]), schema)
    new = pb.NewRecords(
        pseudonym=pseudonym, replaces=client.enrolled()[pseudonym], custodies=[committed.custody]
    )
    assert client.stage_records(pb.StagedRecords(change_id=change_id, records=[new])) == [pseudonym]
    client.propose_schema(pb.SchemaProposal(change_id=change_id))
    with pytest.raises(ExpungeError, match="no longer proposed"):
        client.switch_schema(pb.SchemaSwitch(change_id=change_id))


def use_a_custodian(client, site):
    """Its subjects enrol one at a time, so that the example of Enrol stays one that the folder signed."""
    calls, model = SiteCalls(client, site), client.model("model").spec
    kits = [Kit.create(each.id, [], []) for each in calls.subjects().subjects]
    bindings = [pb.Binding(id=kit.subject, pseudonym=kit.pseudonym, sequence=1) for kit in kits]
    for kit, committed in zip(kits, calls.commit(client.folder.schema, bindings), strict=True):
        kit.enrolments, purpose = 1, model.purpose if kit is kits[0] else "evaluation"
        enrollee = site_enrollee(kit, [committed.custody], [pb.Consent(purpose=purpose, notice_version="1")])
        client.as_subject.enrol(pb.EnrolRequest(enrollees=[enrollee]))
    calls.draft()
    propose_a_schema(client, calls, kits[1].pseudonym)
    calls.correct(pb.CorrectRequest(request_id="0" * 32, pseudonym=kits[1].pseudonym))
    client.create_model(ModelPlan(name="m", purpose="evaluation", holder=site, sites=(site,)))
    client.settle()
    client.change_model("m", "retire")
    client.evaluate("model", site, "evaluation")
    client.change_model("model", "join")
    client.settle()
    client.delete_records()
    examples = Records(steps=wire.pack_encoded(client.population.encoded[:10]), labels=["benign"] * 10)
    order = RankOrder(model="model", examples=examples, count=1)
    client.operator.controller.bulk(lambda stub: stub.RankSubjects, order, Ranking)
    client.export_of(kits[0].pseudonym, client.folder.terms)
    client.order_erasure(kits[0].pseudonym, Ground.UNLAWFUL)
    client.settle()
    peer = client.fleet.servers["controller"].party.peers.processor(site)
    peer.bulk(lambda stub: stub.FindParts, pb.Pseudonyms(pseudonyms=[kits[1].pseudonym]), pb.Custodies)
    peer.bulk(lambda stub: stub.DraftSettings, pb.SettingsRequest(model=model), pb.DraftedSettings)
    controller, order = client.fleet.servers["controller"].party, pb.EscrowOrder(model=model)
    order.model.name, order.model.replaces = "successor", model.name
    assert not sources.missing(controller, order.model)
    asked = pb.LackRequest(model=order.model, parts=[pb.Leaf(pseudonym=kits[1].pseudonym)])
    peer.bulk(lambda stub: stub.FindLacks, asked, pb.Lacks)
    controller.peers.auditor.bulk(lambda stub: stub.ConvertEscrow, pb.ConversionRequest(), pb.Envelopes)


def use_every_call(stage):
    client, people = stage.client, stage.client.population.members
    actions.set_up(stage)
    use_a_custodian(client, "vendor")
    rectified(client, people[5], outsiders(client)[0])
    client.erase(people[0])
    client.erase(people[1], by_controller=True)
    hold = client.hold(people[4], Exemption.LEGAL_CLAIMS, "a claim")
    client.erase(people[4])
    client.lift(hold.hold_id)
    client.exercise(people[2], Right.ACCESS)
    client.lift(client.hold(people[2], Exemption.LEGAL_CLAIMS, "a claim", days=3).hold_id)
    client.operator.processor("lab").call(lambda stub: stub.CheckLog, Empty())
    client.histories([client.pseudonym(people[2])])
    client.recheck()
    [kept] = client.as_customer.answers("vendor", "replica", client.population.encoded[:2], keep=True).kept
    engine, lab = (
        stage.client.fleet.servers["controller"].servicer.engine,
        client.fleet.servers["lab"].servicer,
    )
    cancelled = Order(change_id="never opened", action="erase", pseudonyms=[client.pseudonym(people[3])])
    engine.orders.cancel(engine.lineage.get("model"), cancelled)
    lab.holdings.mark_damaged("model", "it is to be restored")
    lab.recovery.tick()
    client.settle()
    client.requests()
    client.log()
    for refused in (
        lambda: client.extend(people[0]),
        lambda: client.revoke("unknown"),
        lambda: client.as_customer.dispute(kept, show_records=True),
        lambda: client.change_model("replica", "join"),
        lambda: client.order_retraining(pb.Retraining(model=pb.NewModel(spec=client.model("replica").spec))),
    ):
        with suppress(ExpungeError):
            refused()
    client.settle()


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux can cap another process's memory")
    plan = scenario(
        ("vendor", "lab"),
        {"limit": 12, "skip": list(bundled("breast-cancer").columns)[3:-1]},
        grants=[{"to": "vendor", "sub_processors": ["lab"]}, {"from": "vendor", "to": "lab"}],
        models=[
            {"name": "model", "holder": "lab", "sites": ["vendor", "lab"], "settings": {"l2": 1}},
            {"name": "replica", "holder": "vendor", "source": "model", "relation": "replica"},
        ],
        escrow=True,
        recheck_seconds=3600,
    )
    folder, examples, methods = tmp_path_factory.mktemp("limits") / "run", {}, set()
    with started(folder, plan) as stage:
        give_a_file(stage.client, "vendor")
        for server in stage.client.fleet.servers.values():
            record(server, examples)
            methods.update(server.servicer.descriptor.methods_by_name)
        use_every_call(stage)
        assert methods - examples.keys() == set()
        stage.client.fleet.stop()
        with Client(folder, stage.client.population, FaultyFleet) as client:
            client.fleet.start()
            client.settle()
            with closing(Target(client, examples)) as target:
                for pid in target.pids.values():
                    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
                yield target
