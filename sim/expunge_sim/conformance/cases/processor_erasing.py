"""A processor erases and joins exactly, once, and only on good evidence."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from expunge import limits
from expunge.errors import Reason
from expunge.evidence.commitments import SALT_BYTES, extend_manifest, leaf_of
from expunge.evidence.signing import Signer, digest, peek
from expunge.models.kind import OFFSET, State
from expunge.models.summation.exact import Exact
from expunge.models.text_noise import given_offsets
from expunge.noise import Noise
from expunge.v1 import Order, Signed
from expunge.vocabulary import Action, Audit, ModelState, RequestState, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import revoke_first
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import CONTROLLER, NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import LABELS, Person, new_people
from expunge_sim.oracle import exact_model, features_of, noise_term

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#what-a-processor-must-do"
KINDS = "protocol.md#the-state-of-each-kind"


@case("erase.exact", "GDPR Art. 17(1)")
def exact(model: ProcessorModel) -> None:
    """After erasing one subject, then three, it shows and serves what training without them gives."""
    model.change(Action.ERASE, model.people[0])
    model.expect_holds(model.people[1:])
    model.change(Action.ERASE, *model.people[1:4])
    model.expect_holds(model.people[4:])


@case("erase.version", RULE)
def version(model: ProcessorModel) -> None:
    """Each version names its order and the version before, and commits under a fresh salt."""
    before, salts = model.first, {model.show().salt}
    for number, person in enumerate(model.people[:2], 1):
        order = model.order(Action.ERASE, [person])
        signed = model.apply(order, model.envelopes(order, [person]))
        after, shown = model.version(signed), model.show()
        expect_equal("the number", after.number, number)
        expect_equal("the change id", after.change_id, peek(order, Order).change_id)
        expect(after.previous == digest(before), "`previous` is not the digest of the version before")
        expect(after.manifest == model.version(before).manifest, "an erasure changed the manifest root")
        expect(shown.version == signed, "Show does not give the latest version")
        expect(len(shown.salt) == SALT_BYTES and shown.salt not in salts, "the salt is not 32 fresh bytes")
        brief = model.show(brief=True)
        expect((brief.version, brief.salt) == (signed, shown.salt), "a brief Show lacks the version or salt")
        before, salts = signed, salts | {shown.salt}


@case("erase.repeat", "protocol.md#errors")
def repeat(model: ProcessorModel) -> None:
    """An order that comes again, at once or after a later one, gets its first answer and changes nothing."""
    order = model.order(Action.ERASE, model.people[:1])
    encrypted = model.envelopes(order, model.people[:1])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: model.apply(order, encrypted), range(4)))
    model.change(Action.ERASE, model.people[1])
    answers.append(model.apply(order, encrypted))
    expect(all(answer == answers[0] for answer in answers), "one change id got different answers")
    model.expect_holds(model.people[2:])


@case("erase.twice", RULE)
def twice(model: ProcessorModel) -> None:
    """A new order for someone who is gone is ALREADY_ERASED, and subtracts nothing."""
    model.change(Action.ERASE, model.people[0])
    with refused("a second erasure", Reason.ALREADY_ERASED):
        model.change(Action.ERASE, model.people[0])
    model.expect_holds(model.people[1:])


@case("erase.stranger", RULE)
def stranger(env: Environment, model: ProcessorModel) -> None:
    """An order that names someone outside the manifest is NOT_FOUND, and erases nobody."""
    with refused("erase of a member and a stranger", Reason.NOT_FOUND):
        model.change(Action.ERASE, model.people[0], new_people(env.rng)[1])
    model.expect_untouched()
    model.change(Action.ERASE, model.people[0])


@case("erase.false-records", RULE)
def false_records(model: ProcessorModel) -> None:
    """Records that do not match the subject's leaf are RECORDS_MISMATCH."""
    with refused("erase with a changed label", Reason.RECORDS_MISMATCH):
        model.change(Action.ERASE, model.people[0].falsified())
    model.expect_untouched()


@case("erase.envelopes", "protocol.md#encodings")
def envelopes(env: Environment, model: ProcessorModel) -> None:
    """Envelopes that are missing, out of order, damaged or made for something else are BAD_ENVELOPE."""
    people = model.people[:2]
    order = model.order(Action.ERASE, people)
    good, damaged = model.envelopes(order, people), model.envelopes(order, people)
    damaged[1].ciphertext = damaged[1].ciphertext[:-1]
    encrypted = {
        "for another change": model.envelopes(model.order(Action.ERASE), people),
        "for another model": [p.envelope(env.entry(NORTH), good[0].context, "another") for p in people],
        "for another holder": [p.envelope(env.entry(SOUTH), good[0].context, model.name) for p in people],
        "out of order": good[::-1],
        "too few": good[:1],
        "damaged": damaged,
    }
    for what, wrong in encrypted.items():
        with refused(f"envelopes that are {what}", Reason.BAD_ENVELOPE):
            model.apply(order, wrong)
    model.expect_untouched()
    model.apply(order, good)


@case("erase.names", RULE)
def names(env: Environment) -> None:
    """An order that names nobody, someone twice or over 128 subjects is BAD_INPUT."""
    model = ProcessorModel(env, new_people(env.rng, limits.CHANGE_SUBJECTS + 3)).served()
    people = model.people
    for what, named in (("someone twice", people[:1] * 2), ("nobody", []), ("129 subjects", people[2:])):
        with refused(f"an order that names {what}", Reason.BAD_INPUT):
            model.change(Action.ERASE, *named)
    model.change(Action.ERASE, *people[3:])
    model.expect_holds(people[:3])


@case("erase.orders", RULE)
def orders(env: Environment, model: ProcessorModel) -> None:
    """An order counts only if the controller signed it, for an action that suits the call."""
    order = peek(model.order(Action.ERASE, model.people[:1]), Order)
    forgers = {"a processor": env.signers[SOUTH], "another key": Signer(CONTROLLER, env.signers[SOUTH].key)}
    for who, forger in forgers.items():
        with refused(f"an order signed by {who}", Reason.BAD_SIGNATURE):
            model.apply(forged := forger.sign(order), model.envelopes(forged, model.people[:1]))
    with refused("Apply of a train order", Reason.BAD_INPUT):
        model.apply(model.order(Action.TRAIN))
    with refused("Train with a serve order", Reason.BAD_INPUT):
        model.fit(model.order(Action.SERVE))
    model.expect_untouched()


@case("erase.last-of-class", KINDS)
def last_of_class(model: ProcessorModel) -> None:
    """A class goes with its last member, name and column."""
    model.change(Action.ERASE, *model.people[1::3])
    model.expect_holds([*model.people[::3], *model.people[2::3]])


@case("erase.everyone", RULE)
def everyone(model: ProcessorModel) -> None:
    """A model with nobody left in it is retired."""
    expect(model.version(model.change(Action.ERASE, *model.people)).retired, "the version is not `retired`")
    with refused("Predict from an empty model", Reason.MODEL_RETIRED):
        model.predict()


@case("erase.q2", RULE)
def q2(env: Environment) -> None:
    """Under Q2 it shows and commits to the state without the parameters, before an erasure and after."""
    model = ProcessorModel(env, audit=Audit.Q2).served()
    model.expect_shows(model.people)
    model.change(Action.ERASE, model.people[0])
    model.expect_holds(model.people[1:])


@case("erase.grant-ended", RULE)
def grant_ended(env: Environment, model: ProcessorModel) -> None:
    """An erasure gets through even after the holder's grant has ended."""
    revoke_first(env, model.chains[0])
    model.change(Action.ERASE, model.people[0])
    model.expect_shows(model.people[1:])


@case("erase.certified", "protocol.md#the-steps")
def certified(driver: ControllerDriver) -> None:
    """With Expunge's own controller and auditor, it is sealed and verified under both Q1 and Q2."""
    driver.grant()
    models = [driver.create(audit=audit) for audit in Audit]
    for model in models:
        driver.expect_model(model, ModelState.SERVING)
    request = driver.expect_request("the request", driver.ask(driver.people[0]), RequestState.ERASED)
    verdicts = {finding.model: finding.verdict for finding in request.findings}
    expect_equal("the verdicts", [verdicts.get(model.name) for model in models], ["verified"] * 2)


@case("erase.durable", RULE, "restart")
def durable(env: Environment, model: ProcessorModel) -> None:
    """An erasure that it has answered outlasts a kill, and so does the answer."""
    order = model.order(Action.ERASE, model.people[:1])
    answer = model.apply(order, encrypted := model.envelopes(order, model.people[:1]))
    env.restart()
    model.expect_holds(model.people[1:])
    expect(model.apply(order, encrypted) == answer, "after the restart, the order got another answer")


@case("erase.logistic", KINDS, "logistic")
def logistic(env: Environment) -> None:
    """A logistic model loses the subject's Hessian, and moves by H⁻¹g."""
    people = new_people(env.rng, 60, LABELS[:2])
    model = ProcessorModel(env, people, kind="logistic", settings={"drift_budget": 10}).served()
    before = model.state().arrays
    model.change(Action.ERASE, people[0])
    after, features = model.state().arrays, features_of(people[0].encoded)
    # θ scores the second class, and this subject has one record, of the first.
    p = 1 / (1 + np.exp(-features @ before["theta"]))
    curvature = features.T @ (p * (1 - p) * features)
    step = np.linalg.solve(before["hessian"] - curvature, features.T @ p)
    for name, change, tolerance in (("hessian", -curvature, 1e-6), ("theta", step, 1e-3)):
        error = np.linalg.norm(after[name] - before[name] - change) / np.linalg.norm(change)
        expect(error <= tolerance, f"{name} is off by {error:.1e} of the subject's share")
    released = after["theta"] + noise_term(after["hessian"], model.draws())
    model.expect_scores(LABELS[:2], np.hstack([-released, released]) / 2)


@case("erase.offsets", KINDS)
def offsets(env: Environment) -> None:
    """Given offsets are added to the sums, and stay in them when a subject and their class have gone."""
    people = [*new_people(env.rng, 1, LABELS[:1]), *new_people(env.rng, 8, LABELS[1:])]
    model, width = ProcessorModel(env, people), features_of(people[0].encoded).shape[1]
    words = np.arange(width) % 2 == 1
    words[-1] = False
    model.given = given_offsets(Exact(), words, sorted(LABELS), Noise())
    added = State(tuple(sorted(LABELS)), {name.removeprefix(OFFSET): a for name, a in model.given.items()})
    model.served().change(Action.ERASE, people[0])
    encoded, labels = np.vstack([p.encoded for p in people[1:]]), [y for p in people[1:] for y in p.labels]
    (wanted, weights), state = exact_model(encoded, labels, 1.0, model.draws(), added), model.state()
    expect_equal("the arrays shown", sorted(state.arrays), sorted(wanted.arrays))
    for name, array in wanted.arrays.items():
        expect(np.array_equal(state.arrays[name], array), f"{name} is not the remaining sum plus its offset")
    model.expect_scores(wanted.classes, weights)


@case("erase.unused", KINDS, "logistic")
def unused(env: Environment) -> None:
    """A logistic model clears a feature whose last user is erased."""
    people = new_people(env.rng, 60, LABELS[:2])
    for place, person in enumerate(people):
        person.encoded[:, :3] = (1024, 0, 0) if place < 2 else (0, 1024, 0)
    model = ProcessorModel(env, people, kind="logistic", settings={"drift_budget": 10}).served()
    for person in people[:2]:
        model.change(Action.ERASE, person)
    after = model.state().arrays
    expect(not after["users"][0], "users still counts someone for the feature")
    expect(np.array_equal(after["hessian"][0], np.eye(len(after["hessian"]))[0]), "its row of H is not λI's")
    expect(not after["theta"][0].any() and not after["displacement"][0].any(), "it still has a weight")
    balance = after["theta"][:3].sum() - after["theta"][-1].sum()
    expect(abs(balance) < 1e-9, "the weights of its block do not add up to the constant's")


@case("join.exact", RULE)
def join(env: Environment) -> None:
    """Those who join, with a new class too, are added, extend the manifest and can be erased again."""
    model = ProcessorModel(env, new_people(env.rng, labels=LABELS[::2])).served()
    newcomers = sorted(new_people(env.rng, 2), key=lambda person: person.pseudonym)
    after = model.version(model.change(Action.JOIN, *newcomers))
    root = extend_manifest(model.version(model.first).manifest, [leaf_of(p.opening) for p in newcomers])
    expect(after.manifest == root, "the manifest is not extended by those who joined")
    model.expect_holds([*model.people, *newcomers])
    model.change(Action.ERASE, *newcomers)
    model.expect_holds(model.people)


@case("join.refusals", RULE)
def join_refusals(env: Environment) -> None:
    """Nobody joins a model twice, or one that is not serving, or one whose grant has ended."""
    model = ProcessorModel(env)
    with setting_up():
        model.first = model.train()
    with refused("join before serve", Reason.WRONG_STATE):
        model.change(Action.JOIN, *new_people(env.rng, 1))
    model.apply(model.order(Action.SERVE))
    with refused("join of a member", Reason.ALREADY_EXISTS):
        model.change(Action.JOIN, model.people[0])
    revoke_first(env, model.chains[0])
    with refused("join under a revoked grant", Reason.GRANT_REVOKED):
        model.change(Action.JOIN, *new_people(env.rng, 1))
    model.expect_untouched()


def _rectify(model: ProcessorModel, old: Person, new: Person, named: Person | None = None) -> Signed:
    order = model.order(Action.RECTIFY, [old], commitments=[leaf_of((named or new).opening).commitment])
    return model.apply(order, model.envelopes(order, [old, new]))


@case("rectify.exact", "GDPR Art. 16")
def rectify(env: Environment, model: ProcessorModel) -> None:
    """A correction is one version with the new records and leaf, and only those then erase the subject."""
    old, *others = model.people
    new = replace(new_people(env.rng, 1)[0], signer=old.signer)
    after = model.version(_rectify(model, old, new))
    expect_equal("the number", after.number, 1)
    root = extend_manifest(model.version(model.first).manifest, [leaf_of(new.opening)])
    expect(after.manifest == root, "the manifest is not extended by the corrected leaf")
    model.expect_holds([new, *others])
    with refused("erase with the records from before", Reason.RECORDS_MISMATCH):
        model.change(Action.ERASE, old)
    model.change(Action.ERASE, new)
    model.expect_holds(others)


@case("rectify.refusals", RULE)
def rectify_refusals(env: Environment, model: ProcessorModel) -> None:
    """Old records that are not the leaf's, or new ones that are not the order's, are RECORDS_MISMATCH."""
    old = model.people[0]
    new = replace(new_people(env.rng, 1)[0], signer=old.signer)
    with refused("rectify with false new records", Reason.RECORDS_MISMATCH):
        _rectify(model, old, new.falsified(), named=new)
    with refused("rectify with false old records", Reason.RECORDS_MISMATCH):
        _rectify(model, old.falsified(), new)
    model.expect_untouched()
