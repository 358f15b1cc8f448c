"""A custodian's part in an erasure: supplying a subject's records to the auditor, and destroying them."""

from collections.abc import Sequence

from expunge import limits
from expunge import v1 as pb
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import subject_tag, verify_request
from expunge.evidence.signing import peek
from expunge.vocabulary import Action
from expunge_processor.custody.custodian import Custodian
from expunge_processor.custody.site_file import opening_of
from expunge_processor.tables import DestroyedRow


def supply(custodian: Custodian, request: pb.SupplyRequest) -> pb.Supplies:
    """Each subject's part, encrypted to the auditor for their request or for the join."""
    party, joining = custodian.party, request.HasField("order")
    if joining:
        order = party.read_order(request.order, Action.JOIN)
        if party.name not in order.model.sites:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"{party.name} is not a site of {order.model.name}")
        wanted = [(pseudonym, order.change_id) for pseudonym in order.pseudonyms]
    else:
        wanted = [(each.pseudonym, each.request_id) for each in _verified(custodian, request.requests)]
    if (joining and request.requests) or len(wanted) > limits.CHANGE_SUBJECTS:
        raise InputError(f"records are supplied for one join, or up to {limits.CHANGE_SUBJECTS} requests")
    supplies = pb.Supplies()
    with custodian.working():
        held = custodian.parts.records(pseudonym for pseudonym, _ in wanted)
        for pseudonym, context in wanted:
            try:
                if (part := custodian.parts.get(pseudonym)) and pseudonym in held:
                    opening = opening_of(part, held[pseudonym])
                elif joining:
                    raise InputError(f"{party.name} does not have the subject's records", Reason.NOT_FOUND)
                else:
                    opening = _after_deletion(custodian, pseudonym, part)
            except InputError as error:
                supplies.supplied.add(lack=error.message)
            else:
                supplies.supplied.add(ciphertext=party.encrypt_to_auditor(opening, context).ciphertext)
    if count := sum(bool(each.ciphertext) for each in supplies.supplied):
        party.journal.record("supplied", subjects=count)
    return supplies


def enrolled_opening(custodian: Custodian, part: pb.KeptPart) -> pb.Opening:
    """What opens a part's commitment, from wherever it can be had. Raises `InputError` if from nowhere."""
    pseudonym = part.claim.pseudonym
    if held := custodian.parts.records([pseudonym]):
        return opening_of(part, held[pseudonym])
    return _after_deletion(custodian, pseudonym, part)


def _after_deletion(custodian: Custodian, pseudonym: str, part: pb.KeptPart | None) -> pb.Opening:
    """From the subject's kit, or else from the file. Raises `InputError`, which says why neither has them."""
    site = custodian.party.name
    if part is None and (kit := custodian.kits.opening(pseudonym)):
        # A restore has lost the part. The auditor checks the kit against the subject's commitment.
        return kit
    if part and (records := custodian.from_kit(part)):
        return opening_of(part, records)
    if part is None or not custodian.system_of_record:
        raise InputError(f"{site} no longer has the subject's records", Reason.NOT_FOUND)
    if records := custodian.file.find(part, custodian.parts.encoding_of(pseudonym)):
        return opening_of(part, records)
    message = f"the subject's rows in {site}'s file {custodian.file.path.name} have been changed or deleted"
    raise InputError(message, Reason.RECORDS_MISMATCH)


def destroy(custodian: Custodian, signed: Sequence[pb.Signed]) -> pb.Destructions:
    """Destroy all that is stored of each request's subject, and sign for it. A repeat says the same."""
    party, verified = custodian.party, _verified(custodian, signed)
    tags = [subject_tag(request.request_id, request.pseudonym) for request in verified]
    requests = dict(zip(tags, verified, strict=True))
    with custodian.working():
        with party.store.transaction() as tx:
            done = {tag: row for tag in requests if (row := tx.get(DestroyedRow, tag))}
        parts = {
            tag: custodian.parts.get(request.pseudonym) or pb.KeptPart() for tag, request in requests.items()
        }
        # A late repeat must spare someone who has enrolled again, but a crash may have left the same part.
        due = [
            tag for tag in requests if tag not in done or done[tag].commitment == parts[tag].claim.commitment
        ]
        in_file = custodian.destroy({requests[tag].pseudonym for tag in due})
        with party.store.transaction() as tx:
            for tag in requests.keys() - done.keys():
                statement = pb.Destruction(
                    scope=requests[tag].request_id, destroyed=["records", "salt", "kit", "id"]
                )
                if (has := in_file[requests[tag].pseudonym]) is not False:
                    statement.kept.append(f"{'the' if has else 'any'} rows in {party.name}'s own file")
                data = party.signer.sign(statement).SerializeToString()
                done[tag] = DestroyedRow(tag=tag, commitment=parts[tag].claim.commitment, signed=data)
                tx.add(done[tag])
    party.journal.record("destroyed", what="parts", subjects=len(in_file))
    # The key that signed the first answer may have been withdrawn since.
    first = (peek(pb.Signed.FromString(done[tag].signed), pb.Destruction) for tag in tags)
    return pb.Destructions(destructions=map(party.signer.sign, first))


def drop(custodian: Custodian, request: pb.DropRequest) -> pb.Signed:
    """Destroy the encoded records of everyone but the spared, and sign for it."""
    site = custodian.party.name
    spared = {"subjects under a hold": set(request.held), "restricted subjects": set(request.restricted)}
    with custodian.working():
        held = {part.claim.pseudonym for part in custodian.parts.all() if part.HasField("records")}
        custodian.delete_records(held.difference(*spared.values()))
        custodian.file.forget()
        correcting = custodian.parts.correcting()
    statement = pb.Destruction(scope=site, destroyed=["encoded records"])
    statement.kept.extend(f"{site}'s records of {who}" for who, group in spared.items() if group & held)
    statement.kept.extend([f"{site}'s records for corrections that are not enrolled yet"] * bool(correcting))
    statement.kept.extend([f"{site}'s own file"] if custodian.file.exists else [])
    statement.kept.extend([f"the exports that {site} is to hand over"] * bool(custodian.exports.pseudonyms()))
    custodian.party.journal.record("destroyed", what="encoded records")
    return custodian.party.signer.sign(statement)


def _verified(custodian: Custodian, signed: Sequence[pb.Signed]) -> list[pb.ErasureRequest]:
    return [verify_request(each, custodian.party.keyring) for each in signed]
