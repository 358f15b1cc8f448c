"""A completed request's results. They are read from the services each time, and no record is stored."""

import json
from dataclasses import replace
from http import HTTPStatus

from expunge import v1 as pb
from expunge.client.exports import Export
from expunge.errors import Reason
from expunge_gateway.connections import Connections
from expunge_gateway.opendsr.messages import RequestStatus, RequestType
from expunge_gateway.opendsr.requests import Requests
from expunge_gateway.refusals import Refusal, bad_field
from expunge_gateway.tables import SubjectRequestRow
from expunge_operator.client.exports import export_subject
from expunge_operator.output import as_dict


def result_of(row: SubjectRequestRow, number: int, requests: Requests, connections: Connections) -> bytes:
    """As JSON: an erasure's certificate, counted from 1, or what is held on the subject now."""
    reports = requests.reports(row) if row.type == RequestType.ERASURE else []
    if row.status != RequestStatus.COMPLETED or requests.doubt(row, reports):
        raise Refusal(
            HTTPStatus.CONFLICT, Reason.WRONG_STATE, "the request is not completed, so it has no results"
        )
    if number > max(len(reports), 1):
        raise bad_field("number", "it is above the request's results_count")
    if row.type == RequestType.ERASURE:
        return f"{reports[number - 1].certificate}\n".encode()
    if row.type == RequestType.PORTABILITY:
        return requests.handover(row) or _export(row, connections).json().encode()
    return json.dumps(as_dict(_access(row, connections))).encode()


def _access(row: SubjectRequestRow, connections: Connections) -> pb.Access:
    """What `expunge access` gives, though with no petition signed, since that would change a kit."""
    each = list(filter(None, map(connections.operator.access, row.pseudonyms)))
    whole = pb.Access.FromString(b"".join(access.SerializeToString() for access in each))
    whole.epsilon_spent, whole.delta_spent = (
        sum(a.epsilon_spent for a in each),
        sum(a.delta_spent for a in each),
    )
    return whole


def _export(row: SubjectRequestRow, connections: Connections) -> Export:
    """A folder without kits takes a pseudonym in place of an id."""
    if not row.pseudonyms:
        return Export(notes=["No records are held: nobody is enrolled under these identities."])
    with connections.by_id() as client:
        ids = client.ids_of([pseudonym := row.pseudonyms[0]], read=False)
        return replace(export_subject(client, ids.get(pseudonym, pseudonym), any_kit=True), subject="")
