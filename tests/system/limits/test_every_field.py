"""Each field of each call is spoilt in turn, under a good signature where its sender could make one."""

import copy
import math

from google.protobuf import symbol_database
from google.protobuf.descriptor import FieldDescriptor as Field

from expunge.evidence.signing import peek
from expunge.v1.statements_pb2 import Signed

MANY = 40_000
BAD = {
    Field.TYPE_STRING: ["", "\0", "x" * 100_000],
    Field.TYPE_BYTES: [b"", b"\xff" * 33],
    Field.TYPE_UINT32: [2**32 - 1],
    Field.TYPE_UINT64: [2**64 - 1],
    Field.TYPE_INT32: [-1],
    Field.TYPE_INT64: [-(2**63), 2**63 - 1],
    Field.TYPE_DOUBLE: [math.nan, math.inf, -1e308],
    Field.TYPE_BOOL: [],
}


def spoilt(message, signer_of):
    """Yields where and how, and a copy of the message with one thing wrong."""
    if isinstance(message, Signed) and message.payload:
        name = message.payload_type.removeprefix("application/vnd.").removesuffix("+protobuf")
        statement = peek(message, symbol_database.Default().GetSymbol(name))
        signer = signer_of(message, statement)
        yield from ((where, signer.sign(wrong)) for where, wrong in spoilt(statement, signer_of))
    for field in message.DESCRIPTOR.fields:
        for where, value in _values(field, getattr(message, field.name), signer_of):
            wrong = copy.deepcopy(message)
            wrong.ClearField(field.name)
            wrong.MergeFrom(type(message)(**{field.name: value}))
            yield f".{field.name}{where}", wrong


def _values(field, value, signer_of):
    if field.message_type and field.message_type.GetOptions().map_entry:
        inner = field.message_type.fields_by_name["value"]
        key = next(
            iter(value), "x" if field.message_type.fields_by_name["key"].type == Field.TYPE_STRING else 0
        )
        sample = value[key] if inner.message_type else None
        for where, wrong in _singles(inner, sample, signer_of):
            yield where, {key: wrong}
    elif field.is_repeated:
        yield " is empty", []
        if value:
            yield " is doubled", [*value, *value]
            yield " is long", [*value, *[type(value[0])()] * MANY]
        if value or not field.message_type:
            for where, wrong in _singles(field, value[0] if value else None, signer_of):
                yield f"[0]{where}", [wrong, *value[1:]]
    else:
        yield from _singles(field, value, signer_of)


def _singles(field, value, signer_of):
    if field.message_type:
        yield " is blank", type(value)()
        yield from spoilt(value, signer_of)
    else:
        yield from ((f" = {bad!r:.12}", bad) for bad in BAD[field.type])


def test_no_field_of_any_call_causes_an_internal_error_or_a_refusal_that_changes_something(target):
    client = target.client
    kits = [client.folder.kit(subject) for subject in client.folder.pseudonyms]
    subjects = {kit.signer.public_key: kit.signer for kit in kits}

    def signer_of(signed, statement):
        return target.signers[signed.signer] if signed.signer else subjects[statement.public_key]

    problems, refused, before = [], 0, target.state()
    for method, example in sorted(target.examples.items()):
        for where, request in spoilt(copy.deepcopy(example.request), signer_of):
            reason = target.send(method, request)
            refused += reason is not None
            changed = target.state() != before
            if reason == "INTERNAL" or (reason and changed):
                problems.append(f"{method}{where}: {reason}" + ", and a change" * changed)
            if changed:
                client.settle()
                before = target.state()
    assert not problems, "\n".join(problems)
    assert refused > 900
    assert {name: client.fleet.pid(name) for name in target.pids} == target.pids
    # Some of the spoilt answers are false, and have their holder's good signature.
    assert "customer has proved" in client.model("replica").failure
    client.change_model("replica", "retire")
    assert client.erase(client.population.members[-1]).state == "erased"
