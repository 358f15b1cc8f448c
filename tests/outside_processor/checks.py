"""A site's masked rounds, and the rules that it holds its lead to."""

import numpy as np
from hashes import state_commitment
from kinds import Exact, columns, kind_of
from masks import Masks, unmask
from wire import RefusedError, require, to_array, width

from expunge.v1.data_pb2 import State
from expunge.v1.statements_pb2 import StepEvidence


def rule(kept, message):
    require(kept, "LEAD_REFUSED", message)


class Checked:
    """`own` is this site's sums in the latest round, or None if it declined."""

    def __init__(self, party, order, terms):
        self.party, self.order, self.masks = party, order, Masks(party, order)
        self.kind, self.classes, self.rows = kind_of(order.model), list(terms.classes), terms.rows
        self.exact, self.questions, self.small = isinstance(self.kind, Exact), [], 0
        self.theta = self.base = self.own = self.evidence = self.masked = None
        self.answered, self.tolerance = False, 0

    def open(self, number, classes, broadcast):
        rule(classes == self.classes, "These are not the controller's classes.")
        arrays = {name: to_array(array) for name, array in broadcast.items()}
        question = state_commitment(b"", State(classes=classes, arrays=arrays))
        if number < len(self.questions):
            rule(question == self.questions[number], "This round had another broadcast.")
            require(number == len(self.questions) - 1, "UNAVAILABLE", "This round is over.")
            return
        rule(number == len(self.questions) < (1 if self.exact else 100), "There is no such round.")
        rule(self.answered or not number, "The last round was not asked for.")
        theta, shape = broadcast.get("theta"), (width(self.order.model.layout) + 1, columns(len(classes)))
        rule(not broadcast if self.exact else np.shape(theta) == shape, "The broadcast has the wrong shape.")
        if number:
            sums = self.masks.mask("", number, question, self.follow(theta), whole=False)
            names = {"model": self.order.model.name, "change_id": self.order.change_id}
            self.evidence = self.party.sign(StepEvidence(**names, round=number, question=question, sums=sums))
        else:
            rule(self.exact or not theta.any(), "Training starts at zero.")
        self.questions.append(question)
        self.theta, self.answered = theta, False

    def follow(self, theta):
        last = self.theta
        halved = self.base is not None and np.array_equal((last + self.base) / 2, theta)
        self.base = self.base if halved else last
        self.small += np.abs(theta - self.base).sum() <= 1e-3
        rule(self.small <= 5, "The training has converged.")
        if halved:
            return {}
        rule(self.own is not None, "A declined step must be halved.")
        longest = 2 * self.rows * theta.size**0.5 / self.kind.l2 + np.linalg.norm(last)
        rule(np.abs(last - theta).max() <= longest, "No step is so long.")
        self.tolerance = 4e-15 * (self.rows + self.kind.l2) * (1 + np.abs(last).sum() + np.abs(theta).sum())
        return {"residual": self.own["hessian"] @ (last - theta).ravel("F") - self.own["gradient"].ravel("F")}

    def answer(self, statements, summarise):
        if not self.answered:
            number, question = len(self.questions) - 1, self.questions[-1]
            try:
                self.confirm(statements, number, question) if number else self.masks.agree(statements)
            except RefusedError as refusal:
                raise RefusedError("LEAD_REFUSED", str(refusal)) from None
            self.own, self.masked, self.answered = summarise(), None, True
            if self.exact or self.risk() <= self.rows * np.log(len(self.classes)) * (1 + 1e-6):
                self.masked = self.masks.mask(self.order.model.holder, number, question, self.own, self.exact)
            else:
                self.own = None
        return self.masked

    def risk(self):
        return self.own["loss"] + self.kind.l2 / 2 * (self.theta**2).sum()

    def confirm(self, statements, number, question):
        found = self.masks.from_every_site(statements, StepEvidence).values()
        rule(
            all((each.round, each.question) == (number, question) for each in found),
            "Another step's evidence.",
        )
        if total := unmask([each.sums for each in found]):
            error = np.abs(total["residual"] - self.kind.l2 * self.theta.ravel("F")).max()
            rule(error <= self.tolerance, "This is no Newton step.")
