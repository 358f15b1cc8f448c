"""Each client works with the directory and its own role's credential, and can do only what that role may."""

import numpy as np
import pytest

from expunge.client import CustomerClient, Kit, OperatorClient, SubjectClient, read_terms
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.runtime.keys.identity import Credential
from expunge.v1.statements_pb2 import Consent
from expunge.vocabulary import Right
from simulations import started, trained


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with trained(
        tmp_path_factory.mktemp("run"), models=[{"name": "model", "settings": {"noise": 0}}]
    ) as client:
        yield client


def test_a_stranger_to_the_folder_consents_joins_and_is_erased(run):
    path, terms, table = (
        run.folder.path,
        read_terms(run.folder.path / "scenario.toml"),
        run.population.table,
    )
    kit, probes = Kit.create("ann", table.records[:2], table.labels[:2]), run.population.encoded[:20]
    with (
        SubjectClient.from_keys(path) as subject,
        OperatorClient.from_keys(path) as operator,
        CustomerClient.from_keys(path) as customer,
    ):
        _, before = customer.predict("a", "model", probes)
        for _ in range(2):
            subject.consent(kit, terms, [Consent(purpose="training", notice_version="1")])
        operator.change_model("model", "join")
        operator.settle()
        assert [model.present for model in subject.exercise(kit, Right.ACCESS).models] == [True]
        assert len(kit.receipts) == 2 and not np.allclose(customer.predict("a", "model", probes)[1], before)

        asked = subject.request_erasure(kit, terms)
        operator.settle()
        text = subject.request(asked.request_id).certificate
        erasure = certificates.verify(text.encode(), run.folder.directory.auditor.signing_keys).erasure
        assert [finding.verdict for finding in erasure.findings] == ["verified"]
        assert subject.signed_log().entries == tuple(operator.log()) != ()
        np.testing.assert_allclose(customer.predict("a", "model", probes)[1], before, atol=1e-9)


def test_a_customers_credential_gives_no_orders(run):
    credential = Credential.load(run.folder.harness / "customer")
    with OperatorClient(run.folder.directory, credential) as posing, pytest.raises(ExpungeError) as refusal:
        posing.register()
    assert refusal.value.reason is Reason.WRONG_ROLE


def test_a_folder_without_keys_is_named(tmp_path):
    with pytest.raises(InputError, match="has no credential"):
        SubjectClient.from_keys(tmp_path)


def test_a_file_without_a_schema_is_named(tmp_path):
    (path := tmp_path / "plan.toml").write_text('title = "x"')
    with pytest.raises(InputError, match=r"plan\.toml: schema"):
        read_terms(path)


@pytest.mark.parametrize("where", ["models", "events"])
def test_under_local_privacy_no_call_sends_the_true_record(tmp_path, monkeypatch, where):
    tree = {"name": "tree", "kind": "local-tree"} | {"events": {"do": "model"}}.get(where, {})
    with (
        started(tmp_path, data={"holdout": 0.3}, **{"models": [], where: [tree]}) as stage,
        SubjectClient.from_keys(tmp_path) as subject,
    ):
        terms, table, sent = read_terms(tmp_path / "scenario.toml"), stage.client.population.table, []
        ask = subject.ask
        monkeypatch.setattr(
            subject, "ask", lambda method, request: sent.append(request) or ask(method, request)
        )
        kit = Kit.create("ann", table.records[:1], table.labels[:1])
        subject.consent(kit, terms, [Consent(purpose="training", notice_version="1")])
        assert sent[0].enrollees[0].opening.records.steps == kit.report.steps
        assert kit.report.steps != terms.schema.encode(kit.records).tobytes()

        kit.report = None
        subject.request_erasure(kit, terms)
        assert sent[1].ciphertext == b""
