"""Whether every request was carried out exactly once, judged from the log and the parties' own stores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa

from expunge import wire
from expunge.arrays import UNIT
from expunge.evidence import certificates
from expunge.evidence.signing import digest, peek
from expunge.models.kind import State
from expunge.runtime import databases
from expunge.runtime.blobs import Blobs
from expunge.v1 import controller_pb2 as pb
from expunge.v1.processor_pb2 import Shown
from expunge.v1.statements_pb2 import Signed, Version
from expunge.vocabulary import ModelState, Relation, RequestState
from expunge_processor.tables import applied, holdings, leaves
from expunge_sim.client import Client
from expunge_sim.population import Population


def breaches(client: Client) -> list[str]:
    """What is wrong with a settled simulation of honest parties. Nothing, if faults cost nothing."""
    return [*_of_log(client), *state_breaches(client)]


def state_breaches(client: Client) -> list[str]:
    """All but the log and the certificates, which are slow to read and cannot mend themselves later."""
    requests, register = client.requests(), client.register()
    erased = [request for request in requests if request.state == RequestState.ERASED]
    serving = {model.spec.name: model for model in register.models if model.state == ModelState.SERVING}
    found = [*_of_requests(client, requests), *_of_blobs(client, register)]
    for model in register.models:
        if model.failure or model.state not in (ModelState.SERVING, ModelState.RETIRED):
            found.append(f"{model.spec.name} is {model.state}: {model.failure or model.reason}")
    for name, model in serving.items():
        found += _of_versions(client, model)
        if model.spec.relation == Relation.TRAINED:
            found += _of_members(client, model, erased)
        elif (source := serving.get(model.spec.source)) is None or source.version != model.version:
            found.append(f"{name} is not at the version of its source")
    return found


def rebuild(population: Population, subjects: Sequence[str]) -> State:
    """An exact model's sums, in integers and without the code that trains or erases."""
    rows = [row for subject in subjects for row in population.rows[subject]]
    steps = np.column_stack([population.steps[rows], np.full(len(rows), UNIT)]).astype(np.int64)
    labels = [population.table.labels[row] for row in rows]
    classes = tuple(sorted(set(labels)))
    targets = np.array([[label == name for name in classes] for label in labels], dtype=np.int64)
    gram = (steps.T @ steps)[np.tril_indices(steps.shape[1])]
    sums = {"gram": gram, "moments": steps.T @ targets, "counts": targets.sum(axis=0)}
    return State(classes, {name: array.astype(np.float64) for name, array in sums.items()})


def _of_requests(client: Client, requests: Sequence[pb.Request]) -> Iterator[str]:
    listed = Counter(request.request_id for request in requests)
    for request_id in client.accepted:
        if listed[request_id] != 1:
            yield f"the accepted request {request_id} is on record {listed[request_id]} times"
    for request in requests:
        if request.state not in (RequestState.ERASED, RequestState.REFUSED):
            yield f"the request {request.request_id} is {request.state}: {request.reason}"


def _of_log(client: Client) -> Iterator[str]:
    erased = [request for request in client.requests() if request.state == RequestState.ERASED]
    keys = client.folder.directory.auditor.signing_keys
    digests = [certificates.verify(client.request(r.request_id).certificate, keys).digest for r in erased]
    log = [entry for entry in client.log() if not entry.startswith("ranking")]
    if sorted(log) != sorted(certificates.log_entry("certificate", found) for found in digests):
        yield f"the log's {len(log)} entries are not one certificate for each of {len(erased)} erasures"


def _of_blobs(client: Client, register: pb.Register) -> Iterator[str]:
    """A holder keeps one blob a model and the auditor one a trained model, so any more is an old one."""
    directory = client.folder.directory
    live = [model.spec for model in register.models if model.state != ModelState.RETIRED]
    needed = Counter(spec.holder for spec in live)
    needed[directory.auditor.name] = sum(spec.relation == Relation.TRAINED for spec in live)
    keeps_records = register.raw_records_held or register.escrow_held or register.holds
    for entry in directory.parties:
        kept = len(Blobs(client.folder.party(entry.name)).ids())
        if kept != needed[entry.name] and not (entry == directory.controller and keeps_records):
            yield f"{entry.name} keeps {kept} blobs, and needs {needed[entry.name]}"


def _of_versions(client: Client, model: pb.Model) -> Iterator[str]:
    spec = model.spec
    answers = [Signed.FromString(row.version) for row in _rows(client, model, applied)]
    signed = sorted(answers, key=lambda answer: peek(answer, Version).number)
    numbers = [peek(answer, Version).number for answer in signed]
    # A derived model may pass over a version of its source that was replaced at once.
    wanted = range(model.version + 1) if spec.relation == Relation.TRAINED else {*numbers, model.version}
    if numbers != sorted(wanted) or numbers[-1] != model.version:
        yield f"{spec.holder} signed versions {numbers} of {spec.name}, which is at {model.version}"
    elif any(peek(later, Version).previous != digest(earlier) for earlier, later in pairwise(signed)):
        yield f"the versions of {spec.name} do not each name the one before"


def _of_members(client: Client, model: pb.Model, erased: Sequence[pb.Request]) -> Iterator[str]:
    spec, folder = model.spec, client.folder
    subjects = {pseudonym: subject for subject, pseudonym in folder.pseudonyms.items()}
    present = {subjects[row.pseudonym]: bool(row.commitment) for row in _rows(client, model, leaves)}
    asked = {subjects[request.pseudonym] for request in erased if spec.purpose in request.purposes}
    returned = {subject for subject in asked if (kit := folder.kit(subject)) and kit.enrolments > 1}
    members = [s for s, inside in present.items() if (inside if s in returned else s not in asked)]
    if (
        members != [subject for subject, inside in present.items() if inside]
        or len(members) != model.subjects
    ):
        yield f"those who have left {spec.name} are not those who were erased"
    if spec.kind == "exact":
        (row,) = _rows(client, model, holdings)
        held = wire.unpack_state(Shown.FromString(Blobs(folder.party(spec.holder)).get(row.blob)).state)
        if _bits(held) != _bits(rebuild(client.population, members)):
            yield f"the sums of {spec.name} are not those of a rebuild without the erased subjects"


def _bits(state: State) -> tuple[object, ...]:
    return state.classes, {name: (array.shape, array.tobytes()) for name, array in state.arrays.items()}


def _rows(client: Client, model: pb.Model, table: sa.Table) -> Sequence[Any]:
    engine = databases.connect(client.folder.party(model.spec.holder), None)
    try:
        with engine.connect() as connection:
            return connection.execute(table.select().filter_by(model=model.spec.name)).all()
    finally:
        engine.dispose()
