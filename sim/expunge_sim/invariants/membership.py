"""Whether the models hold exactly the people of the input file who have no standing certificate.

The people come from the input file, and the certificates from the auditor's log. Neither the controller
nor a holder is asked who is in a model, so one who enrolled twice or came back with a backup shows.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.vocabulary import ModelState, Relation, Right
from expunge_sim.client import Client
from expunge_sim.invariants.rebuilding import differences


def membership_violations(client: Client, people: Sequence[str], models: Sequence[str]) -> list[str]:
    """What is wrong, given that all these people consented to all these models. Nothing, if all is well."""
    erased, found = _certified(client)
    remaining = [person for person in people if person not in erased]
    known = {model.spec.name: model for model in client.register().models}
    for name in models:
        model = known.get(name)
        if not (model and model.state == ModelState.SERVING and client.fleet.running(model.spec.holder)):
            found.append(f"{name} is lost: {(model and model.reason) or 'nobody serves it'}")
        elif model.spec.relation in (Relation.TRAINED, Relation.REPLICA):
            whom = f"the {len(remaining):,} people of the input who have no standing certificate"
            if model.subjects != len(remaining):
                found.append(f"{name} has {model.subjects:,} subjects, and not {whom}")
            found += differences(client, model, remaining, whom)
    return [*found, *_of_records(client, erased, remaining)]


def _certified(client: Client) -> tuple[set[str], list[str]]:
    """The people with a standing certificate, and what is wrong with any other certificate."""
    folder, log = client.folder, set(client.log())
    texts = {client.request(request.request_id).certificate.encode() for request in client.requests()} - {b""}
    texts |= {path.read_bytes() for path in (folder.path / "certificates").glob("[!.]*.json")}
    erased, found = set(), []
    for text in texts:
        try:
            verified = certificates.verify_any(text, folder.directory.auditor.signing_keys)
        except ExpungeError as error:
            found.append(f"a certificate is not valid: {error}")
            continue
        request_id = verified.predicate.request_id
        owners = {subject_tag(request_id, pseudonym): who for who, pseudonym in folder.pseudonyms.items()}
        if certificates.log_entry("certificate", verified.digest) not in log:
            found.append(f"the log has lost the certificate for the request {request_id}")
        elif verified.subject_tag not in owners:
            found.append(f"the certificate for the request {request_id} is about nobody in the input")
        elif (
            isinstance(verified, certificates.Verified)
            and certificates.log_entry("revocation", verified.digest) not in log
        ):
            erased.add(owners[verified.subject_tag])
    return erased, sorted(set(found))


def _of_records(client: Client, erased: set[str], remaining: Sequence[str]) -> Iterator[str]:
    """An erased person's records are gone from the controller, and from every file of the client's."""
    population, folder = client.population, client.folder

    def records(person: str) -> set[bytes]:
        """As a kit spells them."""
        rows = (population.table.records[row] for row in population.rows[person])
        return {json.dumps(row, separators=(",", ":"), ensure_ascii=False).encode() for row in rows}

    shared = {record for person in (*remaining, *population.held_out) for record in records(person)}
    paths = (*(folder.path / "subjects").iterdir(), *folder.harness.iterdir())
    files = {path: path.read_bytes() for path in paths if path.is_file()}
    for person in sorted(erased):
        own = records(person) - shared
        for path, content in files.items():
            if any(record in content for record in own):
                yield f"{path.relative_to(folder.path)} still holds the records of subject {person}"
        with suppress(ExpungeError):
            access = client.exercise(person, Right.ACCESS)
            if access.raw_records_held or access.escrow_held:
                yield f"the controller still holds the records of subject {person}"
