"""The event in which a customer checks an answer."""

from typing import Literal

from pydantic import Field

from expunge import limits
from expunge.client import AnswerWithheld
from expunge.runtime.config import Name
from expunge_operator.disputes import dispute
from expunge_sim.events.base import Event
from expunge_sim.session import RunSession


class PredictEvent(Event):
    """A customer asks about made-up records and checks the answer. One that is withheld is disputed."""

    do: Literal["predict"]
    model: Name
    records: int = Field(default=1, gt=0, le=limits.PREDICTION_ROWS)
    expect: Literal["passed", "disputed"] = "passed"

    def act(self, session: RunSession) -> None:
        client, found = session.client, "passed"
        session.say(f"A customer asks {self.model}, and has the auditor check the answer.")
        client.as_customer.check_share = 1
        try:
            client.predict(
                self.model,
                client.schema_of(client.model(self.model).spec).layout.synthesise(self.records, session.rng),
            )
            session.say("  It passes.")
        except AnswerWithheld as withheld:
            session.say(f"  It is withheld: {withheld.answer.failure}.")
            dispute(session, withheld.answer, show_records=True)
            found = "disputed"
        session.expect(f"the answer from {self.model}", self.expect, found)
