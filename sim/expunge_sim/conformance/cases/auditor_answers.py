"""The auditor lets customers check answers, and rules on their disputes."""

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence.answers import A, Q, R, agrees, pack_vectors, vector_hash
from expunge.evidence.signing import digest
from expunge.privacy.blinding import length
from expunge.vocabulary import Action, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers import customer
from expunge_sim.conformance.drivers.auditor import AuditorModel, claim_for
from expunge_sim.conformance.environment import AUDITOR, NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up

case = Cases(Role.AUDITOR)
CHECK, DISPUTES = "protocol.md#the-customers-check", "protocol.md#disputes"


def _served(model: AuditorModel) -> pb.ServedModel:
    request = pb.ServedModelRequest(model=model.name)
    return model.env.client(AUDITOR, Role.CUSTOMER).call("GetServedModel", request, pb.ServedModel)


def _lapses(env: Environment) -> pb.Lapses:
    return env.client(AUDITOR).call("ListLapses", pb.ListLapsesRequest(), pb.Lapses)


def _certified_of_two_faced(env: Environment) -> AuditorModel:
    env.stand_ins[NORTH].cheat("two-faced")
    model = AuditorModel(env).sealed()
    model.settle(Action.ERASE, model.people[0])
    with setting_up():
        request = pb.CertifyRequest(claims=[claim_for(env, model.people[0], model.spec.purpose)])
        issued = env.client(AUDITOR).call("Certify", request, pb.Certificates).certificates
        expect(issued and issued[0].json, "it gave no certificate")
    return model


@case("check.model", CHECK)
def served_model(env: Environment) -> None:
    """It tells a customer a model's holder, keys, layout and last verified version."""
    model = AuditorModel(env).sealed()
    model.settle(Action.ERASE, model.people[0])
    wanted = pb.ServedModel(
        holder=model.holder,
        signing_keys=env.entry(model.holder).signing_keys,
        layout=model.spec.layout,
        linear=True,
        number=1,
        version=digest(model.show().version),
    )
    served = _served(model)
    for field in wanted.DESCRIPTOR.fields_by_name:
        expect_equal(f"the model's {field}", getattr(served, field), getattr(wanted, field))


@case("check.scores", CHECK)
def scores(env: Environment) -> None:
    """It signs the scores that the last verified version gives a vector, within a tight tolerance."""
    model = AuditorModel(env).sealed()
    for number in (0, 1):
        if number:
            model.settle(Action.ERASE, model.people[0])
        with setting_up():
            answer = customer.signed_answer(model, number)
        vector, signed = answer.rows.vectors[R], answer.statement
        true = env.keyring.verify(customer.score(model, vector), pb.VectorScores, Role.AUDITOR)
        about = (true.model, true.number, true.version, tuple(true.classes), true.vector)
        wanted = (model.name, number, signed.version, answer.classes, vector_hash(pack_vectors(vector)))
        expect_equal("what its scores are of", about, wanted)
        expect(agrees(true, vector, answer.vector_scores[R]), "its scores are not those that are served")
        wrong = answer.vector_scores[R] + 1e-7 * length(vector)
        expect(not agrees(true, vector, wrong), "its tolerance is far more than rounding explains")


@case("check.refusals", CHECK)
def refusals(env: Environment) -> None:
    """It scores no vector that is malformed, too large or outside the records' span."""
    model = AuditorModel(env).sealed()
    for what, vector in customer.bad_vectors(model, 1).items():
        with refused(f"ScoreVector of {what}", Reason.BAD_INPUT):
            customer.score(model, vector)


@case("dispute.revokes", DISPUTES)
def revokes(env: Environment) -> None:
    """Two signatures that contradict each other revoke certificates once, even after a later erasure."""
    model = _certified_of_two_faced(env)
    with setting_up():
        answer = customer.signed_answer(model, 1)
        opened = answer.opened(A, customer.score(model, answer.rows.vectors[A]))
    model.settle(Action.ERASE, model.people[1])
    evidence = pb.Evidence(answer=answer.signed, vectors=[opened])
    revoked = [customer.dispute(model, evidence).revoked for _ in range(2)]
    expect_equal("the certificates that a dispute and its repeat revoke", revoked, [1, 0])
    expect(model.name in _lapses(env).models, "the model is not listed as lapsed")
    with refused("GetServedModel of a disputed model", Reason.AUDIT_FAILED):
        _served(model)


@case("dispute.lasts", DISPUTES)
def lasts(env: Environment) -> None:
    """It upholds a dispute that shows the records, and no re-check clears the model afterwards."""
    model = _certified_of_two_faced(env)
    with setting_up():
        evidence = customer.signed_answer(model, 1, blinded=False).with_records()
    customer.dispute(model, evidence)
    with refused("Recheck of a disputed model, as repaired", Reason.NOT_ALLOWED):
        env.client(AUDITOR).call("Recheck", pb.RecheckRequest(model=model.name, repaired=True), pb.Rechecked)


@case("dispute.honest", DISPUTES)
def honest(env: Environment) -> None:
    """No evidence about an honest answer is upheld: whole, altered, mismatched or signed by another."""
    model = AuditorModel(env).sealed()
    with setting_up():
        answer = customer.signed_answer(model)
        earlier = customer.score(model, answer.rows.vectors[Q])
    with refused("a dispute of an honest answer", Reason.BAD_PROOF):
        customer.dispute(model, answer.with_records())
    model.settle(Action.ERASE, model.people[0])
    altered = answer.opened(Q, earlier)
    altered.scores[0] += length(answer.rows.vectors[Q])
    for what, opened in {
        "scores that the holder did not sign": altered,
        "the auditor's scores of another vector": answer.opened(A, earlier),
        "the auditor's scores of a later version": answer.opened(
            Q, customer.score(model, answer.rows.vectors[Q])
        ),
    }.items():
        with refused(f"a dispute with {what}", Reason.BAD_PROOF):
            customer.dispute(model, pb.Evidence(answer=answer.signed, vectors=[opened]))
    stale = env.signers[SOUTH].sign(pb.Answer(model=model.name, number=0, at_least=1))
    with refused("a dispute of another processor's signature", Reason.BAD_SIGNATURE):
        customer.dispute(model, pb.Evidence(answer=stale))
    expect(model.name not in _lapses(env).models, "an honest model is listed as lapsed")
