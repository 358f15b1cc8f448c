"""Reading escrow: the auditor's release of keys, and a custodian's use of them."""

from collections.abc import Mapping, Sequence

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence import escrow
from expunge.evidence.signing import peek
from expunge.runtime.config import IDENTITY
from expunge.runtime.keys.identity import load_envelope_key
from expunge.vocabulary import Action, Lack, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel, claim_for
from expunge_sim.conformance.drivers.custodian import DATA, SCHEMA, CustodianDriver
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, NORTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import Person

auditor, processor = Cases(Role.AUDITOR), Cases(Role.PROCESSOR)
RULE = "protocol.md#reading-escrow"
TAG = "retraining"


def _escrowed(env: Environment, person: Person, reader: str = CONTROLLER) -> escrow.EscrowedPart:
    return escrow.encrypt(
        person.opening, reader=reader, sequence=1, auditor_key=env.entry(AUDITOR).envelope_key
    )


def _opened(
    model: AuditorModel, parts: Mapping[str, escrow.EscrowedPart], enrolments: Sequence[pb.Signed] = ()
) -> tuple[set[str], dict[str, str]]:
    """Ask for these keys for the controller. Returns whose escrow they open, and the refusals."""
    env, order = model.env, pb.EscrowOrder(model=model.spec)
    order.model.name, order.model.replaces = f"{model.name}-next", model.name
    keys, signed = {p: part.key for p, part in parts.items()}, env.signers[CONTROLLER].sign(order)
    asked = pb.KeyRequest(order=signed, reader=CONTROLLER, keys=keys, enrolments=enrolments)
    reply = env.client(AUDITOR).call("ReleaseKeys", asked, pb.ReleasedKeys)
    ciphertexts = {p: part.ciphertext for p, part in parts.items()} if reply.keys else {}
    key = load_envelope_key(env.home(CONTROLLER) / IDENTITY / "envelope.key")
    released = pb.ReleasedEscrow(keys=reply.keys, ciphertexts=ciphertexts)
    return set(escrow.read(released, reader=CONTROLLER, private_key=key)), dict(reply.refusals)


@auditor("escrow.reader", RULE, TAG)
def reader(env: Environment) -> None:
    """It releases a key only to the reader that it was wrapped for, and logs a successor's releases once."""
    model = AuditorModel(env).sealed()
    own, other = model.people[:2]
    parts = {own.pseudonym: _escrowed(env, own), other.pseudonym: _escrowed(env, other, NORTH)}
    log = env.client(AUDITOR)
    before = len(log.call("ListEntries", pb.ListEntriesRequest(), pb.Entries).entries)
    for _ in range(2):
        wanted = {own.pseudonym}, {other.pseudonym: Reason.BAD_ENVELOPE.name}
        expect(_opened(model, parts) == wanted, "the controller did not get its own key, and no custodian's")
    added = log.call("ListEntries", pb.ListEntriesRequest(start=before), pb.Entries).entries
    expect_equal("the new entries of the log", [entry.split()[0] for entry in added], ["escrow"])


@auditor("escrow.erased", RULE, TAG)
def erased(env: Environment) -> None:
    """It refuses the key of someone whose erasure it has certified, until they sign a later consent."""
    model = AuditorModel(env, purpose=env.unique("purpose")).sealed()
    model.settle(Action.ERASE, person := model.people[0])
    with setting_up():
        asked = pb.CertifyRequest(claims=[claim_for(env, person, model.spec.purpose)])
        expect(
            env.client(AUDITOR).call("Certify", asked, pb.Certificates).certificates[0].json, "no certificate"
        )
    parts, consents = {person.pseudonym: _escrowed(env, person)}, [pb.Consent(purpose=model.spec.purpose)]
    first, later = (
        person.signer.sign(pb.Enrolment(public_key=person.signer.public_key, sequence=n, consents=consents))
        for n in (1, 2)
    )
    wanted: object = set(), {person.pseudonym: Reason.ALREADY_ERASED.name}
    expect(_opened(model, parts, [first]) == wanted, "it did not refuse an erased subject's key")
    expect(_opened(model, parts, [first, later])[0], "it refused the key of someone who has consented again")


@processor("custody.sources", RULE, "custody", TAG, data=DATA)
def sources(env: Environment) -> None:
    """It trains a successor from its file and from released escrow, and on no row that has changed."""
    leaves, path = (site := CustodianDriver(env)).committed(), env.home(NORTH) / DATA["path"]
    with setting_up():
        part = peek(site.commit(0)[0].custody, pb.Custody)
        env.client(NORTH).call("DropRecords", pb.DropRequest(), pb.Signed)
    lines = path.read_text(encoding="utf-8").splitlines()
    path.write_text("\n".join([lines[0], *lines[2:]]), encoding="utf-8")
    model = ProcessorModel(env, site.people, layout=SCHEMA.layout, replaces=env.unique("model"))
    lacks = env.client(NORTH).call("FindLacks", pb.LackRequest(model=model.spec, parts=leaves), pb.Lacks)
    expect(dict(lacks.causes) == {part.pseudonym: Lack.CHANGED}, "it does not lack just the changed part")
    with refused("a part whose rows have changed", Reason.WRONG_STATE):
        model.deliver([], parts=leaves)
    auditors = load_envelope_key(env.home(AUDITOR) / IDENTITY / "envelope.key")
    keys = {part.pseudonym: escrow.unwrap(part.pseudonym, part.escrow_key, auditors)}
    bundle = escrow.release(keys, reader=NORTH, public_key=env.entry(NORTH).envelope_key)
    model.deliver(
        [], parts=leaves, escrow=pb.ReleasedEscrow(keys=bundle, ciphertexts={part.pseudonym: part.escrow})
    )
    model.fit()
    model.apply(model.order(Action.SERVE))
    model.expect_holds(model.people)


case = [*auditor, *processor]
