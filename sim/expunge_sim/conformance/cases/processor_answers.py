"""A processor signs its answers, and scores a customer's blinds."""

from expunge.errors import Reason
from expunge.evidence.answers import new_checking
from expunge.evidence.signing import digest
from expunge.vocabulary import Action, Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers import customer
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.expectations import expect_equal, refused, setting_up

case = Cases(Role.PROCESSOR)
RULE = "protocol.md#signed-answers"


@case("answer.signed", RULE)
def signed(model: ProcessorModel) -> None:
    """It signs the rows and their scores as its latest version's, with blinds and without."""
    with setting_up():
        model.change(Action.ERASE, model.people[0])
        latest = digest(model.show().version)
    for blinded in (True, False):
        statement = customer.signed_answer(model, 1, blinded=blinded).statement
        expect_equal("the version that the answer names", (statement.number, statement.version), (1, latest))


@case("answer.vectors", RULE)
def vectors(model: ProcessorModel) -> None:
    """It scores r, a, b and q with the weights that it serves."""
    customer.expect_scores_vectors(model, model.people)


@case("answer.at-least", RULE)
def at_least(model: ProcessorModel) -> None:
    """It never signs for a version below the one that the customer asks for."""
    with refused("Predict of a version that does not exist yet", Reason.WRONG_STATE):
        customer.predict(model, new_checking(1, None))


@case("answer.refusals", RULE)
def refusals(model: ProcessorModel) -> None:
    """Blinds that are malformed, too large or outside the records' span, and short salts, are BAD_INPUT."""
    for what, blinds in customer.bad_vectors(model, 3).items():
        (checking := new_checking(0, None)).blinds = blinds
        with refused(f"Predict with {what}", Reason.BAD_INPUT):
            customer.predict(model, checking)
    (checking := new_checking(0, None)).salts = bytes(95)
    with refused("Predict with salts that are cut short", Reason.BAD_INPUT):
        customer.predict(model, checking)
