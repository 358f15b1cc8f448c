"""Whether every request was carried out exactly once, judged from the log and the parties' own stores."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.evidence import certificates
from expunge.evidence.signing import digest, peek
from expunge.runtime.storage.blobs import Blobs
from expunge.vocabulary import ModelState, Relation, RequestState
from expunge_sim.client import Client
from expunge_sim.holders import holder_rows
from expunge_sim.invariants.blame import blame
from expunge_sim.invariants.rebuilding import differences

_CERTIFIED = (RequestState.ERASED, RequestState.RECTIFIED)


def violations(client: Client, rolled_back: Collection[str] = ()) -> list[str]:
    """What is wrong with a settled simulation of honest parties. Nothing, if faults cost nothing.

    The parties in `rolled_back` were restored or damaged, so they may lack versions that they signed.
    """
    return [*_of_log(client), *blame(client), *state_violations(client, rolled_back)]


def state_violations(client: Client, rolled_back: Collection[str] = ()) -> list[str]:
    """All but the log, certificates and journals, which are slow to read and cannot mend themselves later."""
    requests, register = client.requests(), client.register()
    erased = [request for request in requests if request.state == RequestState.ERASED]
    serving = {model.spec.name: model for model in register.models if model.state == ModelState.SERVING}
    found = [*_of_requests(client, requests + client.corrections()), *_of_blobs(client, register)]
    for model in register.models:
        if model.failure or model.state not in (ModelState.SERVING, ModelState.RETIRED):
            found.append(f"{model.spec.name} is {model.state}: {model.failure or model.reason}")
    for name, model in serving.items():
        found += _of_versions(client, model, whole=model.spec.holder not in rolled_back)
        if model.spec.relation == Relation.TRAINED:
            found += _of_members(client, [model, *_replicas(name, serving.values())], erased)
        elif (source := serving.get(model.spec.source)) is None or source.version != model.version:
            found.append(f"{name} is not at the version of its source")
    return found


def _replicas(source: str, models: Collection[pb.Model]) -> Iterator[pb.Model]:
    for model in models:
        if (model.spec.relation, model.spec.source) == (Relation.REPLICA, source):
            yield from (model, *_replicas(model.spec.name, models))


def _of_requests(client: Client, requests: Sequence[pb.Request]) -> Iterator[str]:
    listed = Counter(request.request_id for request in requests)
    for request_id in client.accepted:
        if listed[request_id] != 1:
            yield f"the accepted request {request_id} is on record {listed[request_id]} times"
    for request in requests:
        if request.state not in (*_CERTIFIED, RequestState.REFUSED):
            yield f"the request {request.request_id} is {request.state}: {request.reason}"


def _of_log(client: Client) -> Iterator[str]:
    erased = [each for each in (*client.requests(), *client.corrections()) if each.state in _CERTIFIED]
    keys = client.folder.directory.auditor.signing_keys
    digests = [certificates.verify_any(client.request(r.request_id).certificate, keys).digest for r in erased]
    log = [entry for entry in client.log() if not entry.startswith(("ranking", "escrow", "export"))]
    if sorted(log) != sorted(certificates.log_entry("certificate", found) for found in digests):
        yield f"the log's {len(log)} entries are not one certificate for each of {len(erased)} requests"


def _of_blobs(client: Client, register: pb.Register) -> Iterator[str]:
    """A holder keeps one blob a model and the auditor one a trained model, so any more is an old one."""
    directory = client.folder.directory
    live = [model.spec for model in register.models if model.state != ModelState.RETIRED]
    needed = Counter(spec.holder for spec in live)
    needed[directory.auditor.name] = sum(spec.relation == Relation.TRAINED for spec in live)
    keeps_records = register.raw_records_held or register.escrow_held or register.holds
    custodians = {custodian.site for custodian in register.custodians}
    for entry in directory.parties:
        kept = len(Blobs(client.folder.party(entry.name)).ids())
        spared = keeps_records if entry == directory.controller else entry.name in custodians
        if kept != needed[entry.name] and not spared:
            yield f"{entry.name} keeps {kept} blobs, and needs {needed[entry.name]}"


def _of_versions(client: Client, model: pb.Model, *, whole: bool) -> Iterator[str]:
    """Each version names the one before. One that restores a model also has that one's number."""
    spec = model.spec
    answers = [pb.Signed.FromString(row.version) for row in holder_rows(client, model, "AppliedRow")]
    versions = {digest(answer): peek(answer, pb.Version) for answer in answers}
    restoring = {
        key
        for key, version in versions.items()
        if version.previous in versions and versions[version.previous].number == version.number
    }
    numbers = sorted(peek(answer, pb.Version).number for answer in answers if digest(answer) not in restoring)
    # A derived model may pass over a version of its source that was replaced at once.
    wanted = range(model.version + 1) if spec.relation == Relation.TRAINED else {*numbers, model.version}
    if numbers[-1:] != [model.version] or (whole and numbers != sorted(wanted)):
        yield f"{spec.holder} signed versions {numbers} of {spec.name}, which is at {model.version}"
        return
    for key, version in versions.items():
        if key in restoring or version.number == numbers[0]:
            continue
        before = versions.get(version.previous)
        if before.number != numbers[numbers.index(version.number) - 1] if before else whole:
            yield f"version {version.number} of {spec.name} does not name the one before"


def _at_a_site(client: Client, kit: Kit) -> bool:
    return any(custodian.subjects for custodian in (client.access(kit.pseudonym) or pb.Access()).custodians)


def _of_members(client: Client, copies: Sequence[pb.Model], erased: Sequence[pb.Request]) -> Iterator[str]:
    """Of a trained model, and then its replicas."""
    model, folder = copies[0], client.folder
    spec, subjects = model.spec, {pseudonym: subject for subject, pseudonym in folder.pseudonyms.items()}
    rows = holder_rows(client, model, "LeafRow")
    if strangers := sum(row.pseudonym not in subjects for row in rows if row.commitment):
        yield f"{spec.name} holds {strangers:,} subjects who are nobody, or someone's second enrolment"
    present = {subjects[row.pseudonym]: bool(row.commitment) for row in rows if row.pseudonym in subjects}
    asked = {subjects.get(request.pseudonym, "") for request in erased if spec.purpose in request.purposes}
    kits = filter(None, map(folder.subjects.usable_kit, asked - {""}))
    returned = {
        kit.subject for kit in kits if kit.enrolments > 1 and (kit.records or _at_a_site(client, kit))
    }
    members = [s for s, inside in present.items() if (inside if s in returned else s not in asked)]
    held = [subject for subject, inside in present.items() if inside]
    if members != held or len(members) != model.subjects:
        yield f"those who have left {spec.name} are not those who were erased"
    for copy in copies:
        yield from differences(client, copy, members, "its members who were not erased")
