"""A party is blamed only for what the case was about."""

from xml.etree import ElementTree

import grpc

from broken_parties.breaking import Breakage, Broken
from expunge.errors import Reason
from expunge.runtime import transport
from expunge.v1.data_pb2 import Empty
from expunge_sim.conformance import reports
from expunge_sim.conformance.case import Case
from expunge_sim.conformance.cases import ALL
from expunge_sim.conformance.chains import granted
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import CONTROLLER, NORTH, Environment
from expunge_sim.conformance.expectations import refused
from expunge_sim.conformance.runner import CaseResult, CaseStatus, matching, run


def results(cases, patch, harm=None):
    return list(run(cases, Broken.launcher(harm and Breakage("", harm, early=False), patch)))


def test_a_step_that_other_cases_build_on_fails_only_its_own(monkeypatch):
    def cannot_train(party):
        party.alters_request("Train", lambda request: request.ClearField("order"))

    found = results(
        matching(ALL, ["processor.train.sums", "processor.erase.exact"]), monkeypatch, cannot_train
    )
    assert [result.outcome for result in found] == [CaseStatus.FAIL, CaseStatus.INCONCLUSIVE]
    assert "could not be set up: Train ended with BAD_SIGNATURE" in reports.lines(found[1])
    assert reports.summary(found).endswith("2 not as expected.")


def test_a_stand_in_that_breaks_down_is_not_the_partys_failure(monkeypatch):
    def check(env: Environment):
        env.stand_ins[CONTROLLER].scripts["ListRevokedGrants"] = lambda *_: 1 / 0
        env.client(NORTH).call("AcceptGrant", granted(env, [NORTH]), Empty)

    (result,) = results([Case("processor.a.b", "", "", check)], monkeypatch)
    assert result.outcome is CaseStatus.INCONCLUSIVE
    assert "the suite's own controller broke down in ListRevokedGrants" in result.detail


def test_the_right_reason_under_the_wrong_status_code_fails(monkeypatch):
    def check(env: Environment):
        with refused("an unknown model", Reason.NOT_FOUND):
            ProcessorModel(env).predict()

    def has_one_code(party):
        party.returns(transport, "code_of", grpc.StatusCode.UNKNOWN)

    (result,) = results([Case("processor.a.b", "", "", check)], monkeypatch, has_one_code)
    assert result.outcome is CaseStatus.FAIL
    assert "expected 'NOT_FOUND', found 'UNKNOWN'" in result.detail


def test_a_partys_words_stay_text_in_every_report():
    result = CaseResult(ALL[0], CaseStatus.FAIL, "\x1b[2J\0</failure>", 0.0)
    assert "\x1b" not in reports.lines(result)
    (failure,) = ElementTree.fromstring(reports.as_junit([result])).iter("failure")
    assert failure.get("message") == r"\x1b[2J\x00</failure>"
