"""A seal that the sites answer: what each site gives the auditor, and what the auditor makes of the total."""

from collections.abc import Callable

import numpy as np

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence.commitments import manifest_root
from expunge.protocol import wire
from expunge.vocabulary import Action, Audit, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.custodian import DATA, SCHEMA, CustodianDriver
from expunge_sim.conformance.drivers.lead import LeadDriver
from expunge_sim.conformance.drivers.site_seal import SiteSealedModel
from expunge_sim.conformance.environment import NORTH, SOUTH, WEST, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import LABELS, model_of, new_people
from expunge_sim.conformance.standins import down

processor, auditor = Cases(Role.PROCESSOR), Cases(Role.AUDITOR)
RULE = "protocol.md#a-seal-that-the-sites-answer"


@processor("seal.total", RULE)
def total(env: Environment) -> None:
    """Its answer to the auditor is its sums and its number of records, under the pair's stream."""
    model = SiteSealedModel(env).served().opened()
    found, wanted = model.total(), model_of(model.people)[0].arrays
    wanted["seal.rows"] = np.array(model.terms.rows)
    expect_equal("the arrays", sorted(found), sorted(wanted))
    expect(all(np.array_equal(found[name], wanted[name]) for name in wanted), "the total is not the sums")


@processor("seal.parameters", RULE)
def parameters(env: Environment) -> None:
    """Under Q2 it gives the scores of eight probes in place of the parameters, and no more."""
    model = SiteSealedModel(env, audit=Audit.Q2).served().opened()
    moments = model_of(model.people)[0].arrays["moments"]
    with refused("a direction for each feature", Reason.BAD_INPUT):
        model.ask(NORTH, {"pulls": np.eye(len(moments), 64)})
    found = model.total({"pulls": (pulls := env.rng.standard_normal((len(moments), 8)))})
    expect_equal("the arrays", sorted(found), ["counts", "gram", "seal.rows", "seal.scores"])
    expect(
        np.allclose(found["seal.scores"], pulls.T @ moments / 1024), "the scores are not those of its sums"
    )


@processor("seal.accepted", RULE, "logistic")
def accepted(env: Environment) -> None:
    """It answers at the last θ that it accepted, whatever the auditor names."""
    model = SiteSealedModel(env, kind="logistic").served().opened()
    state = model.state().arrays
    (width, columns), pick = state["theta"].shape, np.eye(len(state["theta"]), 8)
    directions = {
        "probes": pick,
        "pulls": np.zeros((width * columns, columns, 8)),
        "random": np.eye(width * columns, 8),
    }
    found = model.total(directions, broadcast=wire.pack_arrays({"theta": state["theta"] + 1}))
    expect_equal("the arrays that give θ away", sorted(found.keys() & {"gradient", "theta"}), [])
    expect(np.allclose(found["seal.scores"], pick.T @ state["theta"], atol=1e-6), "it answered at another θ")
    expect(np.abs(found["slopes"]).max() < 1e-6, "the gradient at the optimum is not zero")


@processor("seal.once", RULE)
def once(env: Environment) -> None:
    """It answers one challenge for each Prepare, and drops the records after the last piece."""
    model = SiteSealedModel(env, audit=Audit.Q2).served().opened()
    first, second = ({"pulls": env.rng.standard_normal((model.layout.width + 1, 8))} for _ in range(2))
    piece = model.ask(NORTH, first, count=4)
    expect(model.ask(NORTH, first, count=4) == piece, "a repeat got another piece")
    with refused("a second challenge", Reason.WRONG_STATE):
        model.ask(NORTH, second, count=4)
    model.ask(NORTH, first, first=4)
    with refused("a challenge after the last piece", Reason.UNAVAILABLE):
        model.ask(NORTH, first, count=4)


@processor("seal.apart", RULE)
def apart(env: Environment) -> None:
    """It answers no auditor during a training, and no lead after EndRounds."""
    lead = LeadDriver(env)
    model = SiteSealedModel(env)
    model.name, model.training = lead.model.name, lead.model.training
    with refused("a challenge during a training", Reason.WRONG_STATE):
        model.ask(NORTH, change_id=lead.order.change_id, mask_keys=lead.keys)
    model.end_rounds(NORTH)
    with refused("a round after EndRounds", Reason.WRONG_STATE):
        lead.begin()


@processor("seal.restart", RULE, "restart")
def restart(env: Environment) -> None:
    """After a restart it answers from the rounds that it closed."""
    model = SiteSealedModel(env).served()
    env.restart()
    model.deliver(model.people, NORTH, order=(order := model.order(Action.TRAIN)))
    model.prepare_seal(NORTH, order)
    expect_equal("the number of records", model.opened().total()["seal.rows"], model.terms.rows)


@processor("seal.parts", RULE, "custody", data=DATA)
def parts(env: Environment) -> None:
    """A custodian answers a seal only for the parts that it trained on, and gives their root."""
    leaves = (site := CustodianDriver(env)).committed()
    model = SiteSealedModel(env, site.people, layout=SCHEMA.layout, sites=[NORTH])
    with setting_up():
        model.deliver([], NORTH, parts=leaves)
        model.fit()
        model.rounds[NORTH] = model.end_rounds(NORTH)
    model.deliver([], NORTH, parts=leaves[1:], order=(order := model.order(Action.TRAIN)))
    with refused("a seal of one subject fewer", Reason.RECORDS_MISMATCH):
        model.prepare_seal(NORTH, order)
    model.deliver([], NORTH, parts=leaves, order=(order := model.order(Action.TRAIN)))
    model.terms.mask_keys.append(model.prepare_seal(NORTH, order))
    expect(model.ask(NORTH).parts == manifest_root(leaves), "it gives another root than that of its parts")


@auditor("seal.sites", RULE)
def sites(env: Environment) -> None:
    """It seals an honest model from the sites' total under Q1 and Q2, and asks nothing of the controller."""
    for audit in Audit:
        model = SiteSealedModel(env, audit=audit).served().opened()
        seal = env.keyring.verify(model.seal(), pb.Seal, Role.AUDITOR)
        expect(seal.manifest == manifest_root(model.manifest), "the seal is of another manifest")
    expect(not env.calls("AnswerSeal"), "it asked the controller")


def _expect_no_seal(env: Environment, cheats: tuple[str, ...], kind: str) -> None:
    for cheat in cheats:
        for audit in Audit:
            env.stand_ins[WEST].cheat(cheat)
            model = SiteSealedModel(env, new_people(env.rng, 30, LABELS[:2]), audit=audit, kind=kind)
            model.served().opened()
            with refused(f"the {audit} seal of a holder with the cheat {cheat}", Reason.SEAL_REFUSED):
                model.seal()


@auditor("seal.sites-compared", RULE)
def compared(env: Environment) -> None:
    """A holder whose sums or scores are not those of the sites' total is SEAL_REFUSED."""
    _expect_no_seal(env, ("false-hessian", "counts-twice"), "exact")


@auditor("seal.sites-logistic", RULE, "logistic")
def logistic(env: Environment) -> None:
    """A logistic model is sealed from the total, unless it has not converged or its Hessian is false."""
    SiteSealedModel(env, kind="logistic").served().opened().seal()
    _expect_no_seal(env, ("stops-early", "false-hessian"), "logistic")


@auditor("seal.sites-rows", "GDPR Art. 6(1)")
def rows(env: Environment) -> None:
    """A total of more records than the subjects enrolled is SEAL_REFUSED, though the holder has it too."""
    model = SiteSealedModel(env).served().opened()
    model.terms.rows -= 1
    with refused("the seal of one record more than was enrolled", Reason.SEAL_REFUSED):
        model.seal()


@auditor("seal.sites-parts", RULE)
def leaves(env: Environment) -> None:
    """A site whose root is not that of its parts in the manifest is SEAL_REFUSED."""
    model = SiteSealedModel(env).served().opened()
    model.terms.parts[NORTH].members.extend([0, 1])

    def one_part(
        request: pb.SumsChallenge, honestly: Callable[[pb.SumsChallenge], pb.SealSums]
    ) -> pb.SealSums:
        return pb.SealSums(parts=manifest_root(model.manifest[:1]), sums=honestly(request).sums)

    env.stand_ins[NORTH].scripts["AnswerSums"] = one_part
    with refused("the seal of a site that left a subject out", Reason.SEAL_REFUSED):
        model.seal()


@auditor("seal.sites-down", RULE)
def absent(env: Environment) -> None:
    """While a site is down SealModel is UNAVAILABLE, and afterwards the model is sealed."""
    model = SiteSealedModel(env).served().opened()
    env.stand_ins[SOUTH].scripts["AnswerSums"] = down
    with refused("a seal whose site is down", Reason.UNAVAILABLE):
        model.seal()
    env.stand_ins[SOUTH].scripts.clear()
    model.opened().seal()


case = [*processor, *auditor]
