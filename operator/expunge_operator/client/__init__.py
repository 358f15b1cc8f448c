"""The client that works from an operator's folder. The command line and scenarios both go through it."""

from expunge_operator.client.enrolment import EnrolmentCalls
from expunge_operator.client.operations import ModelCalls


class FolderClient(EnrolmentCalls, ModelCalls):
    """The operator's client, which knows subjects by their ids, and signs for them with the folder's kits."""
