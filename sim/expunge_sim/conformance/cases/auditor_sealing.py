"""The auditor seals only what the subjects' records give, and passes records on only when it is safe."""

from expunge.errors import Reason
from expunge.evidence.commitments import commit_records, manifest_root
from expunge.evidence.signing import digest, peek
from expunge.v1 import Envelopes, Order, RecordChecks, Seal
from expunge.vocabulary import Action, Audit, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import extended
from expunge_sim.conformance.drivers.auditor import AuditorModel
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused
from expunge_sim.conformance.people import LABELS, new_people
from expunge_sim.conformance.standins import skewed

case = Cases(Role.AUDITOR)
SEAL = "audits.md#the-seal"
FLOW = "protocol.md#the-steps"


def _expect_no_seal(env: Environment, cheat: str, kind: str = "exact") -> None:
    env.stand_ins[NORTH].cheat(cheat)
    for audit in Audit:
        model = AuditorModel(env, new_people(env.rng, 30, LABELS[:2]), audit=audit, kind=kind).served()
        with refused(f"the {audit} seal of a holder with the cheat {cheat}", Reason.SEAL_REFUSED):
            model.seal()


@case("seal.honest", SEAL)
def honest(env: Environment) -> None:
    """An honest model is sealed under Q1 and Q2, with its manifest and version, the same at a repeat."""
    for audit in Audit:
        model = AuditorModel(env, audit=audit).served()
        signed, root = model.seal(), manifest_root(model.manifest)
        wanted = Seal(
            model=model.name, manifest=root, subjects=len(model.people), version=digest(model.first)
        )
        expect_equal("the seal", env.keyring.verify(signed, Seal, Role.AUDITOR), wanted)
        expect(model.seal() == signed, "a repeat gave another seal")


@case("seal.false-sums", SEAL)
def false_sums(env: Environment) -> None:
    """A holder that serves the true model and shows false sums is SEAL_REFUSED."""
    env.stand_ins[NORTH].cheat("false-hessian")
    model = AuditorModel(env, audit=Audit.Q2).served()
    with refused("the seal of a Gram matrix that is 1% too large", Reason.SEAL_REFUSED):
        model.seal()


@case("seal.served", SEAL)
def served(env: Environment) -> None:
    """A holder that shows the true sums and serves a subject twice over is SEAL_REFUSED."""
    _expect_no_seal(env, "counts-twice")


@case("seal.outsider", "GDPR Art. 6(1)")
def outsider(env: Environment) -> None:
    """A model that holds someone outside the manifest is SEAL_REFUSED."""
    _expect_no_seal(env, "trains-on-outsider")


@case("seal.manifest", SEAL)
def manifest(env: Environment) -> None:
    """A holder that signed another manifest is SEAL_REFUSED."""
    model = AuditorModel(env).served()
    with refused("the seal of a manifest with one leaf fewer", Reason.SEAL_REFUSED):
        model.seal(manifest=model.manifest[1:])


@case("seal.logistic", SEAL, "logistic")
def logistic(env: Environment) -> None:
    """A logistic model is sealed, unless it has not converged or its Hessian is false."""
    AuditorModel(env, new_people(env.rng, 30, LABELS[:2]), kind="logistic").served().seal()
    for cheat in ("stops-early", "false-hessian"):
        _expect_no_seal(env, cheat, "logistic")


@case("orders.signed", "protocol.md#encodings")
def signed(env: Environment) -> None:
    """It seals, opens and audits only on the controller's signature."""
    model, forger = AuditorModel(env).sealed(), env.signers[NORTH]
    with refused("SealModel with the holder's own order", Reason.BAD_SIGNATURE):
        model.seal(forger.sign(peek(model.training, Order)))
    forged = forger.sign(peek(model.order(Action.ERASE, model.people[:1]), Order))
    with refused("OpenChange with the holder's own order", Reason.BAD_SIGNATURE):
        model.open(forged, model.people[:1])
    with refused("AuditChange with the holder's own order", Reason.BAD_SIGNATURE):
        model.audit(forged)


@case("open.chain", "protocol.md#grants")
def chain(env: Environment, model: AuditorModel) -> None:
    """It encrypts no records to a holder whose chain is not sound."""
    widened = extended(env, AuditorModel(env, path=[SOUTH]).chains[0], NORTH)
    with refused("OpenChange under a hop that goes too deep", Reason.GRANT_WIDENED):
        model.open(model.order(Action.ERASE, model.people[:1], chains=[widened]), model.people[:1])


@case("records.check", FLOW)
def check_records(env: Environment) -> None:
    """CheckRecords passes a subject's own records, and neither false ones nor a replayed envelope."""
    person, auditor = AuditorModel(env).sealed().people[0], env.entry(AUDITOR)
    encrypted = [who.envelope(auditor, "a" * 32) for who in (person, person.falsified(), person)]
    encrypted[2].context = "b" * 32
    checks = env.client(AUDITOR).call("CheckRecords", Envelopes(envelopes=encrypted), RecordChecks)
    refusals = list(map(bool, checks.refusals))
    expect_equal("which of true, false and replayed it refuses", refusals, [False, True, True])
    expect(checks.commitments[0] == commit_records(person.opening), "it gives another commitment")


@case("open.members", FLOW)
def members(env: Environment, model: AuditorModel) -> None:
    """It opens no erasure for false records, a stranger, or someone who is gone."""
    model.settle(Action.ERASE, model.people[0])
    wrong = {
        "false records": (model.people[1].falsified(), Reason.RECORDS_MISMATCH),
        "a stranger": (new_people(env.rng)[1], Reason.NOT_FOUND),
        "someone who is gone": (model.people[0], Reason.ALREADY_ERASED),
    }
    for what, (person, reason) in wrong.items():
        with refused(f"OpenChange for {what}", reason):
            model.open(model.order(Action.ERASE, [person]), [person])


@case("open.before", "audits.md#one-erasure")
def before(env: Environment) -> None:
    """A holder that no longer serves the last verified version does not get the records."""
    for audit in Audit:
        env.stand_ins[NORTH].reset()
        model = AuditorModel(env, audit=audit).sealed()
        env.stand_ins[NORTH].scripts["Predict"] = skewed
        with refused(f"OpenChange under {audit}, for a model that has moved"):
            model.open(model.order(Action.ERASE, model.people[:1]), model.people[:1])


@case("open.one-at-a-time", FLOW)
def one_at_a_time(model: AuditorModel) -> None:
    """A model has one open change, which may be opened again and then goes through."""
    first, second = model.people[:1], model.people[1:2]
    model.open(order := model.order(Action.ERASE, first), first)
    with refused("OpenChange while another is open", Reason.WRONG_STATE):
        model.open(model.order(Action.ERASE, second), second)
    model.apply(order, model.open(order, first))
