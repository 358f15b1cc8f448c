"""The typed client for a running simulation. Scenarios and the command line both go through it."""

from expunge_sim.client.enrolment import Enrolments
from expunge_sim.client.operations import Operations


class Client(Enrolments, Operations):
    """Plays the subjects, the controller's operator and a customer. A refusal is an `ExpungeError`."""
