"""The library's own conversion is the oracle."""

import json

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from expunge.evidence import json_form
from expunge.v1 import Erasure, Finding, PartyKey, Rectification, Signed

FINDINGS = [
    Finding(model="größe", verdict="verified", relative_error=0.0, version=Signed(payload=b"\xff")),
    Finding(),
    Finding(model="other", noise=0.1 + 0.2),
]


@pytest.mark.parametrize("message_type", [Erasure, Rectification])
@pytest.mark.parametrize("findings", [[], FINDINGS, FINDINGS[::-1]])
def test_it_writes_and_reads_what_the_library_does(message_type, findings):
    keys = [PartyKey(name="auditor", signing_keys=[b"k"])]
    message = message_type(request_id="r", findings=findings, parties=keys, nonce=b"n")
    assert json.dumps(json_form.to_dict(message)) == json.dumps(MessageToDict(message))
    read = json_form.from_dict(MessageToDict(message), message_type)
    assert read == message
    for finding in read.findings:
        finding.model = "changed by the caller"
    assert json_form.from_dict(MessageToDict(message), message_type) == message


@pytest.mark.parametrize("findings", [{}, "text", [None], [{"unknown": 1}], [{"model": 1}], [{"noise": "x"}]])
def test_it_refuses_what_the_library_does(findings):
    with pytest.raises(ParseError):
        ParseDict({"findings": findings}, Erasure())
    with pytest.raises(ParseError):
        json_form.from_dict({"findings": findings}, Erasure)
