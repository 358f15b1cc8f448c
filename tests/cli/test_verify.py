"""`expunge verify` says valid only when a recent, signed log vouches for the certificate."""

import base64
import json
import shutil
import time
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from typer.testing import CliRunner

from expunge.errors import ExpungeError, InputError
from expunge.evidence import certificates, dsse, merkle
from expunge.evidence.checkpoints import Checkpoint
from expunge.evidence.signing import Signer
from expunge.runtime.keys.identity import load_signing_key
from expunge_cli import app
from expunge_operator.results.writing import Results
from simulations import trained

HOUR = 3_600


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One certificate, its revocation and its replacement, with the folder's log as it was after each."""
    folder, logs = tmp_path_factory.mktemp("verify") / "run", {}
    with trained(folder, processors=[{"name": "a", "cheat": "rolls-back"}]) as client:

        def keep(moment):
            client.settle()
            Results(client).write()
            logs[moment] = (folder / "log.txt").read_text()

        keep("empty")
        first = client.erase(client.population.members[0])
        keep("certified")
        client.recheck()
        keep("revoked")
        client.fleet.repair("a")
        client.change_model("model", "reaudit")
        keep("replaced")
        entries, key = client.log(), load_signing_key(client.folder.party("auditor") / "identity/signing.key")
    (revoked,) = folder.glob("certificates/*.revoked-*.json")
    current = folder / "certificates" / f"{first.request_id}.json"
    return SimpleNamespace(
        folder=folder, logs=logs, entries=entries, key=key, revoked=revoked, current=current
    )


@pytest.fixture
def verify(run, tmp_path):
    """Run the command with this text as the log beside the trusted key."""
    trust = shutil.copy(run.folder / "auditor.pub", tmp_path)

    def command(log, *arguments, code):
        (tmp_path / "log.txt").unlink(missing_ok=True)
        if log is not None:
            (tmp_path / "log.txt").write_bytes(log.encode())
        words = ["verify", *map(str, arguments), "--trust", str(trust)]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return command


def lines(entries):
    return "".join(f"{entry}\n" for entry in entries)


def signed_log(entries, key, age=0, origin="example.org/log"):
    root = merkle.root(merkle.leaf_hash(entry.encode()) for entry in entries)
    date = None if age is None else int(time.time()) - age
    return lines([*entries, "format 2"]) + Checkpoint(origin, len(entries), root, date).sign(key)


def test_the_log_beside_the_key_is_read_and_its_date_is_given(run, verify):
    assert "The certificate is valid as of 2" in verify(run.logs["replaced"], run.current, code=0)
    assert "the auditor has revoked it" in verify(run.logs["revoked"], run.revoked, code=1)
    said = verify(run.logs["replaced"], run.current, "--json", code=0)
    assert said["valid"] is True
    assert {"shown", "not_shown", "erasure", "as_of"} < said.keys()


def without_revocation(run):
    return run.logs["revoked"].replace(f"{run.entries[1]}\n", "")


NO_EVIDENCE = {
    "no copy of the log": lambda run: None,
    "no signed checkpoint": lambda run: lines(["not a log at all", run.entries[0]]),
    "not those that the auditor signed": without_revocation,
    "not signed by the trusted key": lambda run: signed_log(run.entries[:1], Ed25519PrivateKey.generate()),
    "older than the certificate": lambda run: run.logs["empty"],
    "too old": lambda run: signed_log(run.entries[:1], run.key, age=25 * HOUR),
    "in the future": lambda run: signed_log(run.entries[:1], run.key, age=-HOUR),
    "no date": lambda run: signed_log(run.entries[:1], run.key, age=None),
}


@pytest.mark.parametrize("cause", NO_EVIDENCE)
def test_a_revoked_certificate_is_not_valid_for_want_of_a_good_log(run, verify, cause):
    log = NO_EVIDENCE[cause](run)
    said = verify(log, run.revoked, "--json", code=3)
    assert (said["valid"], said["outcome"]) == (False, "unconfirmed")
    assert cause in said["reason"]
    assert "is valid" not in verify(log, run.revoked, code=3)


def test_the_date_cannot_be_moved_forward(run, verify):
    old = signed_log(run.entries[:1], run.key, age=25 * HOUR)
    date = next(line for line in old.splitlines() if line.startswith("time "))
    verify(old.replace(date, f"time {int(time.time())}"), run.revoked, code=3)


def test_the_reader_chooses_how_old_the_log_may_be(run, verify):
    for age, allowed, code in [(2, "1h", 3), (2, "3h", 0), (100, "4d", 3), (100, "5d", 0), (9_999, "any", 0)]:
        verify(signed_log(run.entries, run.key, age * HOUR), run.current, "--max-age", allowed, code=code)
    with pytest.raises(InputError, match="--max-age takes"):
        verify(run.logs["replaced"], run.current, "--max-age", "24", code=2)


def test_a_revocation_counts_in_an_old_or_unsigned_log(run, verify):
    verify(signed_log(run.entries, run.key, age=999 * HOUR), run.revoked, code=1)
    assert "could not be checked" in verify(lines(run.entries), run.revoked, code=1)
    verify(lines(run.entries), run.current, code=3)


def test_a_signed_log_of_another_history_rejects_whatever_its_origin(run, verify):
    rewritten = [f"certificate {'0' * 64}", *run.entries[1:]]
    assert "contradicts" in verify(signed_log(rewritten, run.key), run.current, code=1)


def test_files_that_an_editor_saved_still_verify(run, verify, tmp_path):
    def saved(text):
        return "\ufeff" + text.replace("\n", " \r\n").rstrip()

    (path := tmp_path / "saved.json").write_bytes(saved(run.current.read_text()).encode())
    verify(saved(run.logs["replaced"]), path, code=0)


def test_many_certificates(run, verify, tmp_path):
    log = run.logs["replaced"]
    said = verify(log, *sorted(run.folder.glob("certificates/*.json")), code=0)
    assert f"{run.revoked}: revoked, and replaced by {run.current}." in said
    assert f"{run.current}: valid as of" in said
    assert "2 certificates: 1 valid, 1 replaced" in said
    verify(None, run.current, run.revoked, code=3)
    # It is the log that revokes, and a later certificate that replaces. A file's name does neither.
    verify(log, run.revoked, shutil.copy(run.revoked, tmp_path / run.current.name), code=1)
    (torn := tmp_path / "torn.json").write_text(run.current.read_text()[:100])
    listed = verify(log, torn, run.current, run.revoked, "--json", code=1)
    assert [(one["certificate"], one["outcome"], one["replaced_by"]) for one in listed] == [
        (str(torn), "rejected", None),
        (str(run.current), "valid", None),
        (str(run.revoked), "revoked", str(run.current)),
    ]


def test_a_co_signed_envelope_is_accepted(run):
    file, keys = json.loads(run.current.read_text()), [run.key.public_key().public_bytes_raw()]
    signed = dsse.pae(file["payloadType"], base64.b64decode(file["payload"]))
    others = [
        {"keyid": f"notary-{n}", "sig": base64.b64encode(Ed25519PrivateKey.generate().sign(signed)).decode()}
        for n in range(10)
    ]
    own = file["signatures"][0] | {"keyid": "auditor"}
    for signatures in ([own, others[0]], [*others, own]):
        assert certificates.verify(json.dumps(file | {"signatures": signatures}), keys).erasure.findings
    with pytest.raises(ExpungeError, match="signature is not valid"):
        certificates.verify(json.dumps(file | {"signatures": others}), keys)


PRIVATE = {"guarantee": "private", "epsilon": 1, "attested": True}
NETWORK = {"kind": "network", "guarantee": "approximate", "attested": True}


@pytest.mark.parametrize(
    ("version", "fields", "word", "limit"),
    [
        (1, {}, "verified:", "kept a copy"),
        (1, PRIVATE, 'attested (format 1 wrote "verified"):', "noise was added"),
        (1, NETWORK, 'step-applied (format 1 wrote "verified"):', "one step removed"),
        (1, NETWORK | {"verdict": "not-in-model"}, "not-covered (format 1", "is out of model"),
        (1, {"kind": "k-means"}, "verified:", "format 1 did not record"),
        (2, PRIVATE | {"verdict": "attested"}, "attested:", "noise was added"),
        (2, NETWORK | {"verdict": "step-applied"}, "step-applied:", "one step removed"),
        (2, {"verdict": "attested", "guarantee": "partial"}, "attested:", "given centres"),
        (2, {"verdict": "not-covered"}, "not-covered:", "is out of model"),
    ],
)
def test_the_explanation_claims_only_what_was_checked(run, verify, tmp_path, version, fields, word, limit):
    erasure = certificates.erasure_in(dsse.Envelope.model_validate_json(run.current.read_text()))
    for name, value in fields.items():
        setattr(erasure.findings[0], name, value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "PREDICATE_TYPE", f"urn:expunge:erasure:v{version}")
        envelope = certificates.sign(erasure, "0" * 64, Signer("auditor", run.key))
    entry = certificates.log_entry("certificate", certificates.digest_of(envelope))
    note = Checkpoint("expunge.log/v1", 1, merkle.leaf_hash(entry.encode())).sign(run.key)
    file = envelope.model_dump() | {"log": {"index": 0, "proof": [], "checkpoint": note}}
    (path := tmp_path / "certificate.json").write_text(json.dumps(file))
    said = verify(signed_log([entry], run.key), path, "--json", code=0)
    assert f"at a, {word}" in said["shown"][2]
    assert ("the model matches" in said["shown"][2]) == (word == "verified:")
    assert any(limit in sentence for sentence in said["not_shown"])


def test_new_certificates_are_of_format_3(run):
    payload = json.loads(base64.b64decode(json.loads(run.current.read_text())["payload"]))
    assert payload["predicateType"] == "urn:expunge:erasure:v3"
