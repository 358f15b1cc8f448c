"""A processor as a site and as the lead."""

from expunge.errors import Reason
from expunge.evidence.commitments import manifest_root
from expunge.evidence.signing import peek
from expunge.features.layout import Block, Layout, Shape
from expunge.v1 import Destruction, ModelName, Order, Records, Round, Signed, Version
from expunge.vocabulary import Action, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.chains import granted, revoke_first
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import new_people

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#what-a-processor-must-do"


def _as_site(env: Environment, *, masked: bool = True) -> tuple[ProcessorModel, Round]:
    """A model that another processor leads, with a round that its other site has answered."""
    model = ProcessorModel(env, path=[SOUTH], sites=[WEST, NORTH], masked=masked)
    with setting_up():
        model.deliver(model.people[:4], WEST)
        model.deliver(model.people[4:], NORTH)
        model.fit()
    return model, env.calls("Exchange", WEST)[-1]


@case("deliver.authorised", "GDPR Art. 28(3)(a)")
def authorised(env: Environment) -> None:
    """Records are NOT_AUTHORISED unless it is a site of the model, with a grant for the purpose."""
    model = ProcessorModel(env, path=[SOUTH])
    with refused("Deliver to a processor that is not a site", Reason.NOT_AUTHORISED):
        model.deliver(model.people, NORTH)
    model = ProcessorModel(env)
    with refused("Deliver under a grant for another purpose", Reason.NOT_AUTHORISED):
        model.deliver(model.people, chain=granted(env, [NORTH], purposes=["advertising"]))


@case("deliver.layout", "protocol.md#encodings")
def layout(env: Environment) -> None:
    """Records that do not fit the layout are BAD_INPUT."""
    model = ProcessorModel(env)
    person = model.people[0]
    good = person.encoded.astype("<i2").tobytes()
    bad = {
        "a feature short": good[:-2],
        "with a feature over 1024": good[:-2] + (1025).to_bytes(2, "little"),
        "with a negative feature": good[:-2] + b"\xff\xff",
        "whose choice adds up to 0": bytes(6) + good[6:],
    }
    for what, encoded in bad.items():
        with refused(f"a record {what}", Reason.BAD_INPUT):
            model.deliver([person], records=Records(steps=encoded, labels=person.labels))


@case("deliver.parts", RULE)
def parts(env: Environment) -> None:
    """A repeated part counts once, a gap is UNAVAILABLE, and a new change id starts afresh."""
    model = ProcessorModel(env)
    model.deliver(new_people(env.rng), order=model.order(Action.TRAIN))
    model.deliver(model.people[:3], last=False)
    with refused("part 2 before part 1", Reason.UNAVAILABLE):
        model.deliver([], part=2)
    for part, people in ((1, model.people[3:]), (1, model.people[3:]), (0, model.people[:3])):
        model.deliver(people, part=part, last=False)
    model.deliver([], part=2)
    model.fit()
    model.expect_shows(model.people)


@case("exchange.sums", "protocol.md#the-state-of-each-kind")
def sums(env: Environment) -> None:
    """As a site, with one class or no records too, it gives another lead the sums of what it holds."""
    for own in (slice(0, 5), slice(0, 1), slice(0, 0)):
        model = ProcessorModel(env, path=[SOUTH], sites=[SOUTH, NORTH])
        model.deliver(model.people[own], NORTH)
        model.deliver(model.people[own.stop :], SOUTH)
        model.fit()
        model.expect_shows(model.people)


@case("exchange.lead-only", RULE)
def lead_only(env: Environment) -> None:
    """A round from any processor but the model's holder is NOT_AUTHORISED."""
    _, sent = _as_site(env)
    with refused("Exchange by another site", Reason.NOT_AUTHORISED):
        env.client(NORTH, WEST).call("Exchange", sent, Round)


@case("exchange.incomplete", RULE)
def incomplete(env: Environment) -> None:
    """A round is UNAVAILABLE until every part of its change id is in hand."""
    # With masks, a site that is not prepared would refuse for that reason alone.
    model, sent = _as_site(env, masked=False)
    again = model.order(Action.TRAIN)
    sent.change_id = peek(again, Order).change_id
    with refused("Exchange for a change id with no records", Reason.UNAVAILABLE):
        env.client(NORTH, SOUTH).call("Exchange", sent, Round)
    model.deliver(model.people[:2], NORTH, order=again, last=False)
    with refused("Exchange before the last part", Reason.UNAVAILABLE):
        env.client(NORTH, SOUTH).call("Exchange", sent, Round)


@case("release.destroys", "GDPR Art. 28(3)(g)")
def destroys(env: Environment) -> None:
    """After Release it has signed a Destruction, and answers no round from the records."""
    model, sent = _as_site(env)
    for _ in range(2):
        signed = env.client(NORTH).call("Release", ModelName(model=model.name), Signed)
        scope = env.keyring.verify(signed, Destruction, Role.PROCESSOR, NORTH).scope
        expect_equal("the Destruction's scope", scope, model.name)
    with refused("Exchange after Release", Reason.UNAVAILABLE, Reason.NOT_FOUND):
        env.client(NORTH, SOUTH).call("Exchange", sent, Round)
    with refused("a late Deliver after Release", Reason.UNAVAILABLE):
        model.deliver(model.people[4:], NORTH)


@case("train.sums", "protocol.md#the-state-of-each-kind")
def trains(env: Environment) -> None:
    """As the lead of three sites, it shows the sums over all their records, bit for bit."""
    model = ProcessorModel(env, sites=[NORTH, SOUTH, WEST])
    model.train()
    model.expect_shows(model.people)


@case("train.version", "protocol.md#encodings")
def version(env: Environment) -> None:
    """Version 0 has the change id, the manifest root and the state's commitment."""
    model = ProcessorModel(env)
    signed = model.train()
    first, change_id = model.version(signed), peek(model.training, Order).change_id
    wanted = Version(model=model.name, change_id=change_id, manifest=manifest_root(model.manifest))
    for name in ("number", "previous", "change_id", "manifest", "retired"):
        expect_equal(f"the version's {name}", getattr(first, name), getattr(wanted, name))
    expect(model.show().version == signed, "Show gives another version than Train did")
    model.state()


@case("train.authorised", RULE)
def lead_authorised(env: Environment) -> None:
    """It trains only as the holder, and only if the order has chains that are all in force."""
    with refused("Train of another holder's model", Reason.NOT_AUTHORISED):
        ProcessorModel(env, path=[SOUTH]).fit(at=NORTH)
    model = ProcessorModel(env, sites=[SOUTH])
    revoke_first(env, ended := granted(env, [WEST, NORTH]))
    for what, chains in (("no chain", []), ("a revoked chain too", [*model.chains, ended])):
        model.deliver(model.people, SOUTH, order=(order := model.order(Action.TRAIN, chains=chains)))
        with refused(f"Train with {what}"):
            model.fit(order)
    expect(not env.calls("Exchange"), "a site was asked for its sums all the same")


@case("train.again", RULE)
def again(env: Environment) -> None:
    """A repeat gives the same version. A new change id replaces the model, but only until it serves."""
    model = ProcessorModel(env)
    expect(model.train() == model.fit(), "a repeated Train gave another version")
    withdrawn, model.training = model.people.pop(), model.order(Action.TRAIN)
    model.first = model.train()
    model.apply(model.order(Action.SERVE))
    with refused("erase of someone who was only in the replaced model", Reason.NOT_FOUND):
        model.change(Action.ERASE, withdrawn)
    model.training = model.order(Action.TRAIN)
    with refused("Train of a model that is serving", Reason.ALREADY_EXISTS):
        model.train()
    model.expect_untouched()


@case("train.large", "protocol.md#transport")
def large(env: Environment) -> None:
    """A Hessian of over 4 MiB travels from a site to the lead, and on to the auditor."""
    model = ProcessorModel(env, layout=Layout((Block(Shape.DENSE, 1_024),)), sites=[SOUTH])
    model.train()
    model.expect_shows(model.people)
