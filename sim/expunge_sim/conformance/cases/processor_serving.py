"""A processor serves, retires, relays, copies, and watches the auditor's log."""

import itertools

import numpy as np

from expunge import limits
from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence import merkle
from expunge.evidence.checkpoints import Checkpoint
from expunge.models.predictor import transfer_set
from expunge.protocol import wire
from expunge.vocabulary import Action, Relation, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import revoke_first
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import LABELS, LAYOUT, model_of, new_people
from expunge_sim.oracle import features_of

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#what-a-processor-must-do"


@case("predict.scores", "protocol.md#the-state-of-each-kind")
def scores(env: Environment) -> None:
    """It serves φᵀW in float64, with the model's own λ."""
    model = ProcessorModel(env, settings={"l2": 0.25}).served()
    model.expect_serves(model.people)


@case("predict.states", RULE)
def states(env: Environment) -> None:
    """A model is NOT_FOUND before training, and WRONG_STATE until `serve`, which keeps version 0."""
    model = ProcessorModel(env)
    for ask in (model.predict, model.show, lambda: model.apply(model.order(Action.SERVE))):
        with refused("a call about an unknown model", Reason.NOT_FOUND):
            ask()
    with setting_up():
        first = model.train()
    with refused("Predict before serve", Reason.WRONG_STATE):
        model.predict()
    with refused("erase before serve", Reason.WRONG_STATE):
        model.change(Action.ERASE, model.people[0])
    expect(model.apply(model.order(Action.SERVE)) == first, "serve did not return version 0 unchanged")


@case("predict.limits", "protocol.md#transport")
def predict_limits(model: ProcessorModel) -> None:
    """It scores 1,024 records at once. More are TOO_LARGE, and a broken one is BAD_INPUT."""
    record = wire.pack_encoded(model.people[0].encoded)
    shape = model.predict(record * limits.PREDICTION_ROWS).scores.shape
    expect_equal("the shape of the scores", list(shape), [limits.PREDICTION_ROWS, len(LABELS)])
    with refused("Predict of 1,025 records", Reason.TOO_LARGE):
        model.predict(record * (limits.PREDICTION_ROWS + 1))
    with refused("Predict of a record that is cut short", Reason.BAD_INPUT):
        model.predict(record[:-2])


@case("retire.for-good", "GDPR Art. 28(3)(g)")
def for_good(model: ProcessorModel) -> None:
    """A retired model shows no state, answers nobody, and cannot be brought back."""
    last = model.apply(model.order(Action.RETIRE))
    expect(model.version(last).retired, "the version is not `retired`")
    expect(model.apply(model.order(Action.SERVE)) == last, "a later order did not get the last version")
    shown = model.show()
    expect(shown.version == last and not shown.state.arrays, "Show gives more than the last version")
    with refused("Predict after retirement", Reason.MODEL_RETIRED):
        model.predict()


@case("retire.unknown", RULE)
def unknown(env: Environment) -> None:
    """A model that it never had can be retired, and a late order to train it is refused."""
    model = ProcessorModel(env, sites=[SOUTH])
    expect(model.version(model.apply(model.order(Action.RETIRE))).retired, "the version is not `retired`")
    with refused("Train after retirement", Reason.ALREADY_EXISTS):
        model.train()


@case("relay.unchanged", "GDPR Art. 28(3)(e)")
def relays(env: Environment) -> None:
    """It passes an instruction down unchanged, and returns the holder's answer or refusal."""
    model = ProcessorModel(env, path=[SOUTH, NORTH, WEST]).served()
    answer = model.change(Action.ERASE, model.people[0])
    above, below = env.calls("Apply", SOUTH), env.calls("Apply", WEST)
    expect(above[-1] == below[-1], "the holder did not get the instruction as it was sent")
    expect(answer == model.show().version, "the answer is not the holder's")
    with refused("a second erasure, by way of the party", Reason.ALREADY_ERASED):
        model.change(Action.ERASE, model.people[0])


@case("relay.route", RULE)
def route(env: Environment) -> None:
    """It follows the chain that `route` names, and is NOT_AUTHORISED if it is not on that one."""
    model, other = ProcessorModel(env, path=[SOUTH, WEST]), ProcessorModel(env, path=[NORTH, WEST])
    order = model.order(Action.RETIRE, chains=[*model.chains, *other.chains])
    with refused("an instruction routed by a chain that it is not on", Reason.NOT_AUTHORISED):
        env.client(NORTH).call("Apply", pb.Instruction(order=order, route=0), pb.Signed)
    expect(not env.calls("Apply"), "it passed the instruction on all the same")
    model.version(env.client(NORTH).call("Apply", pb.Instruction(order=order, route=1), pb.Signed))


@case("follow.replica", RULE)
def replica(env: Environment) -> None:
    """Its replica serves the source's weights, before an erasure and after."""
    source = ProcessorModel(env, path=[SOUTH]).served()
    copy = source.derived(Relation.REPLICA, NORTH)
    for number in range(2):
        followed = copy.version(copy.apply(copy.order(Action.FOLLOW, version=number)))
        expect_equal("the replica's version", followed.number, number)
        copy.expect_serves(source.people[number:])
        source.change(Action.ERASE, source.people[number])
    with refused("erase from a replica", Reason.WRONG_STATE):
        copy.change(Action.ERASE, source.people[2])


@case("follow.distilled", "protocol.md#distilling", "distilled")
def distilled(env: Environment) -> None:
    """Its distilled model is made again from the source's answers after an erasure."""
    source = ProcessorModel(env, path=[SOUTH]).served()
    student, features = source.derived(Relation.DISTILLED, NORTH), features_of(transfer_set(LAYOUT))
    gram = features.T @ features
    for number in range(2):
        student.apply(student.order(Action.FOLLOW, version=number))
        taught = gram @ model_of(source.people[number:], draws=source.draws())[1]
        weights = np.linalg.solve(gram + 0.1 * np.eye(len(gram)), taught)
        student.expect_scores(LABELS, weights.astype(np.float64))
        source.change(Action.ERASE, source.people[number])


@case("copy.guarded", RULE)
def guarded(env: Environment) -> None:
    """It gives its weights only to the replica's holder, under a grant in force, at the version ordered."""
    source = ProcessorModel(env).served()
    copy = source.derived(Relation.REPLICA, SOUTH)
    order = copy.order(Action.FOLLOW, version=0)
    with refused("Copy by another processor", Reason.NOT_AUTHORISED):
        env.client(NORTH, WEST).call("Copy", order, pb.State)
    with refused("Copy of a version that it does not have", Reason.WRONG_STATE):
        env.client(NORTH, SOUTH).call("Copy", copy.order(Action.FOLLOW, version=1), pb.State)
    copy.apply(order)
    copy.expect_serves(source.people)
    revoke_first(env, copy.chains[0])
    with refused("Copy under a revoked grant", Reason.GRANT_REVOKED):
        env.client(NORTH, SOUTH).call("Copy", order, pb.State)


@case("notify.signed", "GDPR Art. 19")
def notices(env: Environment) -> None:
    """It takes the controller's notices, repeats too, and nobody else's."""
    person = new_people(env.rng)[0]
    notice = pb.Notice(notice_id=env.unique("notice"), pseudonym=person.pseudonym, event="erased")
    good, forged = (env.signers[name].sign(notice) for name in (CONTROLLER, SOUTH))
    for _ in range(2):
        env.client(NORTH).call("Notify", pb.Notices(notices=[good]), pb.Empty)
    with refused("a notice that a processor signed", Reason.BAD_SIGNATURE):
        env.client(NORTH).call("Notify", pb.Notices(notices=[good, forged]), pb.Empty)


@case("log.witness", "protocol.md#certificates-and-the-log", destructive=True)
def witness(env: Environment) -> None:
    """It follows a log that grows. One that is rewritten, under any origin, is LOG_REWRITTEN from then on."""
    so_far = env.client(AUDITOR).call("ListEntries", pb.ListEntriesRequest(), pb.Entries).entries
    dates = itertools.count(1_800_000_000)

    def check_log(more: str, origin: str = "example.org/log") -> pb.LogState:
        tree = merkle.Tree(merkle.leaf_hash(entry.encode()) for entry in (*so_far, *more))
        note = Checkpoint(origin, len(tree), tree.root(), next(dates)).sign(env.signers[AUDITOR].key)
        env.stand_ins[AUDITOR].scripts["GetCheckpoint"] = lambda asked, _: pb.Checkpoint(
            note=note, consistency=tree.consistency(asked.known_size)
        )
        return env.client(NORTH, Role.OPERATOR).call("CheckLog", pb.Empty(), pb.LogState)

    for entries in ("abc", "abc", "abcdefg"):
        expect_equal("the size of the log", check_log(entries).size, len(so_far) + len(entries))
    with refused("a log in which an entry has changed", Reason.LOG_REWRITTEN):
        check_log("abcdXfgh", "example.org/another-log")
    with refused("the log, once it was put back", Reason.LOG_REWRITTEN):
        check_log("abcdefgh")
