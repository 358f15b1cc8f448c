"""Clients of the services, one for each role. Each needs only the directory and that role's credential."""

from expunge.client.answer_checks import CannotCheck, Checked
from expunge.client.customer import CustomerClient
from expunge.client.kits import Kit
from expunge.client.operator import OperatorClient
from expunge.client.saved_answers import AnswerWithheld
from expunge.client.subject import SubjectClient
from expunge.client.terms import read_terms

__all__ = [
    "AnswerWithheld",
    "CannotCheck",
    "Checked",
    "CustomerClient",
    "Kit",
    "OperatorClient",
    "SubjectClient",
    "read_terms",
]
