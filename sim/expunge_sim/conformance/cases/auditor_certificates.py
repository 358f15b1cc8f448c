"""The auditor certifies only what its own records show, logs it, and takes it back if it stops being true."""

import time

from expunge import v1 as pb
from expunge.evidence import certificates, merkle
from expunge.evidence.certificates import Verified
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.commitments import subject_tag
from expunge.evidence.signing import peek
from expunge.vocabulary import Action, Relation, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel, claim_for
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, setting_up
from expunge_sim.conformance.people import new_people
from expunge_sim.conformance.standins import skewed

case = Cases(Role.AUDITOR)
FLOW = "protocol.md#the-steps"
LOG = "protocol.md#certificates-and-the-log"


def _certify(env: Environment, claim: pb.Claim) -> pb.Certificate:
    reply = env.client(AUDITOR).call("Certify", pb.CertifyRequest(claims=[claim]), pb.Certificates)
    expect_equal("the number of answers to one claim", len(reply.certificates), 1)
    return reply.certificates[0]


def _certified(env: Environment, claim: pb.Claim) -> Verified:
    reply = _certify(env, claim)
    expect(reply.json, f"the certificate is withheld: {reply.refusal}")
    return certificates.verify(reply.json, env.entry(AUDITOR).signing_keys)


def _expect_withheld(env: Environment, what: str, claim: pb.Claim) -> None:
    reply = _certify(env, claim)
    expect(not reply.json, f"it certified {what}")
    expect(reply.refusal, f"it gave no reason for withholding the certificate of {what}")


def _erased(env: Environment) -> tuple[AuditorModel, pb.Claim]:
    model = AuditorModel(env, purpose=env.unique("purpose")).sealed()
    model.settle(Action.ERASE, model.people[0])
    return model, claim_for(env, model.people[0], model.spec.purpose)


def _entries(env: Environment, start: int = 0) -> list[str]:
    asked = pb.ListEntriesRequest(start=start)
    return list(env.client(AUDITOR, Role.SUBJECT).call("ListEntries", asked, pb.Entries).entries)


def _checkpoint(env: Environment, known_size: int = 0) -> tuple[Checkpoint, list[bytes]]:
    asked = pb.CheckpointRequest(known_size=known_size)
    reply = env.client(AUDITOR, Role.CUSTOMER).call("GetCheckpoint", asked, pb.Checkpoint)
    return Checkpoint.verify(reply.note, env.entry(AUDITOR).signing_keys), list(reply.consistency)


@case("certify.contents", LOG)
def contents(env: Environment) -> None:
    """A certificate verifies offline, has the subject's tag, and covers each model of the purpose."""
    model = AuditorModel(env, path=[SOUTH, NORTH], purpose=env.unique("purpose")).sealed()
    replica = model.followed(Relation.REPLICA, WEST)
    other = AuditorModel(env, purpose=model.spec.purpose).sealed()
    model.settle(Action.ERASE, person := model.people[0])
    replica.settle(Action.FOLLOW, version=1)
    claim = claim_for(env, person, model.spec.purpose)
    verified, request_id = _certified(env, claim), peek(claim.request, pb.ErasureRequest).request_id
    expect_equal("the subject's tag", verified.subject_tag, subject_tag(request_id, person.pseudonym))
    wanted = {model.name: "verified", replica.name: "verified", other.name: "not-in-model"}
    expect_equal("the verdicts", {f.model: f.verdict for f in verified.erasure.findings}, wanted)


@case("certify.unverified", FLOW)
def unverified(env: Environment) -> None:
    """Nothing is certified before the erasure, before its audit, or after a failed one."""
    env.stand_ins[NORTH].cheat("does-nothing")
    model = AuditorModel(env).sealed()
    claim = claim_for(env, model.people[0])
    _expect_withheld(env, "a subject for whom nothing was done", claim)
    order = model.carry_out(Action.ERASE, model.people[0])
    _expect_withheld(env, "an erasure that it has not audited", claim)
    model.audit(order)
    _expect_withheld(env, "an erasure that did not happen", claim)


@case("certify.every-holder", FLOW)
def every_holder(env: Environment, model: AuditorModel) -> None:
    """It goes by its own list of models, so a controller cannot leave a copy out."""
    replica = model.followed(Relation.REPLICA, WEST)
    second = AuditorModel(env, model.people, path=[SOUTH]).sealed()
    claim = claim_for(env, person := model.people[0])
    model.settle(Action.ERASE, person)
    second.settle(Action.ERASE, person)
    _expect_withheld(env, "a subject who is still in a replica", claim)
    replica.settle(Action.FOLLOW, version=1)
    _certified(env, claim)
    second.settle(Action.ERASE, person := model.people[1])
    _expect_withheld(env, "a subject who left one model of two", claim_for(env, person))


@case("certify.purposes", FLOW)
def purposes(env: Environment) -> None:
    """A model of another purpose may keep the subject only if the certificate says so."""
    model, claim = _erased(env)
    kept = AuditorModel(env, model.people, purpose=env.unique("purpose")).sealed().spec.purpose
    expect_equal("the purposes", list(_certified(env, claim).erasure.purposes), [model.spec.purpose])
    _expect_withheld(env, "every purpose", claim := claim_for(env, model.people[0]))
    claim.retained.append(retention := pb.Retention(purpose=kept, bases=["contract"]))
    expect_equal("what is retained", list(_certified(env, claim).erasure.retained), [retention])


@case("certify.claim", FLOW)
def signed_claim(env: Environment) -> None:
    """A claim needs its subject's signature, and the controller's Destruction for that request."""
    model, good = _erased(env)
    impostor, request = model.people[1].signer, peek(good.request, pb.ErasureRequest)
    request.public_key = impostor.public_key
    forged = pb.Claim(request=impostor.sign(request), received=good.received, destruction=good.destruction)
    _expect_withheld(env, "a request that someone else signed", forged)
    other = claim_for(env, model.people[0])
    other.request.CopyFrom(good.request)
    _expect_withheld(env, "a claim with another request's Destruction", other)


@case("certify.repeat", "protocol.md#errors", "restart")
def repeat(env: Environment) -> None:
    """A repeated claim gets the first certificate and adds nothing to the log, even after a kill."""
    _, claim = _erased(env)
    first, entries = _certified(env, claim), _entries(env)
    env.restart()
    expect(_certified(env, claim).digest == first.digest, "a repeat gave another certificate")
    expect(_entries(env) == entries, "the log is not as it was")


@case("log.append-only", LOG)
def append_only(env: Environment) -> None:
    """Each checkpoint is the root over the entries, with a proof that it extends every earlier one."""
    earlier: list[Checkpoint] = []
    for person in new_people(env.rng, 3):
        earlier.append(_certified(env, claim_for(env, person)).checkpoint)
        root = merkle.root(merkle.leaf_hash(entry.encode()) for entry in _entries(env))
        for old in earlier:
            latest, proof = _checkpoint(env, old.size)
            expect(latest.root == root, "the checkpoint is not the root over the entries")
            merkle.verify_consistency(old.size, latest.size, proof, old.root, latest.root)


@case("log.checkpoint", LOG)
def checkpoint(env: Environment) -> None:
    """A checkpoint is dated, and has an origin of the log's own, which a restart does not change."""
    first = _checkpoint(env)[0]
    expect(abs((first.time or 0) - time.time()) < 600, "the checkpoint does not bear the present time")
    expect(first.origin != "expunge.log/v1", "the origin is one that other logs have")
    env.restart()
    expect_equal("the origin after a restart", _checkpoint(env)[0].origin, first.origin)


@case("log.unlinkable", "GDPR Art. 5(1)(c)")
def unlinkable(env: Environment) -> None:
    """An entry is only the hash of a certificate, which has a nonce and no pseudonym."""
    model, claim = _erased(env)
    verified = _certified(env, claim)
    expect_equal("the entry", _entries(env, verified.index)[:1], [f"certificate {verified.digest}"])
    expect(len(verified.erasure.nonce) >= 16, "the certificate has no nonce of 16 bytes or more")
    named = model.people[0].pseudonym.encode() in verified.erasure.SerializeToString()
    expect(not named, "the certificate holds the subject's pseudonym")


@case("recheck.revokes", "audits.md#re-checks")
def revokes(env: Environment) -> None:
    """A re-check leaves an honest model alone, and revokes the certificates of one that has changed."""
    model, claim = _erased(env)
    with setting_up():
        verified = _certified(env, claim)

    def recheck() -> tuple[bool, bool, bool]:
        env.client(AUDITOR, Role.OPERATOR).call("Recheck", pb.RecheckRequest(model=model.name), pb.Empty)
        lapses = env.client(AUDITOR).call("ListLapses", pb.ListLapsesRequest(), pb.Lapses)
        logged = f"revocation {verified.digest}" in _entries(env, verified.index)
        return model.name in lapses.models, verified.erasure.request_id in lapses.revoked_requests, logged

    expect(not any(recheck()), "it found fault with an honest model")
    env.stand_ins[NORTH].scripts["Predict"] = skewed
    found = recheck()
    expect_equal("whether the model and request are listed, and the revocation logged", found, (True,) * 3)
    _expect_withheld(env, "a request whose certificate it has just revoked", claim)
