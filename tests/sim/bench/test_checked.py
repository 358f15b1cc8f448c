"""The benchmark of customers' checks counts what happens."""

from expunge.client import answer_checks
from expunge_sim.bench import answers


def test_honest_answers_pass_while_subjects_are_erased():
    setups = (("exact", "q2"), ("logistic", "q1"))
    assert answers.try_answers(60, 0, setups) == {setup: {answers.PASSED: 60} for setup in setups}


def test_a_false_alarm_would_be_counted(monkeypatch):
    monkeypatch.setattr(answer_checks, "agrees", lambda *_: False)
    assert answers.try_answers(3, 0, (("exact", "q1"),)) == {("exact", "q1"): {answers.FALSE_ALARM: 3}}
