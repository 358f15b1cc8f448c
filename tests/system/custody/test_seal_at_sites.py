"""Where sites are custodians, they answer the seal. It passes every honest kind, and no cheat."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import save_file

import corpus
from custodians import BOTH, SCHEMA, SITES, custodians, people
from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import peek
from expunge.features.layout import design
from expunge.models import catalogue, convex
from expunge.models.capabilities import Q2Auditable
from expunge.models.kind import LEAD_ONLY, OFFSET, Guarantee, State
from expunge.models.rounds import Replay
from expunge.models.summation.exact import Exact
from expunge.protocol import wire
from expunge_auditor import site_totals
from expunge_controller.models.training import Training
from expunge_processor.lead import Lead
from expunge_processor.site import Assignment, Site
from mishaps import eventually
from oracles import held_state
from simulations import verdicts

DESCENT = {"steps": 2, "rate": 0.5}
SETTINGS = {
    "logistic": {"drift_budget": 10},
    "svm": {"drift_budget": 10, "smoothing": 0.2},
    "network": {"drift_budget": 10, "move_budget": 100, "hidden": 3, "rounds": 3},
    "private-k-means": {"iterations": 2},
    "pate": {"teachers": 5, "queries": 10},
} | dict.fromkeys(("private-sgd", "private-backbone", "private-newton-logistic"), DESCENT)
SMALL = {"classes": ["0", "1", "2"], "columns": [column | {"bins": 2} for column in SCHEMA["columns"][:2]]}
NOT_TRAINED = "training has not converged, or used other records"
SOMEONE = "person-001"


class Stepped(Exact):
    """A kind of someone else's: it takes three rounds, and keeps a count from the sites."""

    name, guarantee, audits = "stepped", Guarantee.EXACT, ("q1",)

    def round_checks(self, terms):
        return Replay(self, terms)

    def start(self, width, classes, given):
        return {"step": np.zeros(()), LEAD_ONLY + "left": np.array(2.0)}

    def advance(self, classes, broadcast, total):
        if not (left := broadcast.get(LEAD_ONLY + "left", 0)):
            return super().advance(classes, broadcast, total)
        return {"step": broadcast["step"] + total["counts"][0], LEAD_ONLY + "left": left - 1}


class Opaque(Q2Auditable):
    """It can be audited by Q2, but its sites cannot score probes."""

    name, guarantee, parameters = "opaque", Guarantee.EXACT, Exact.parameters
    summarise, advance, weights, forget = (
        staticmethod(getattr(Exact(), name)) for name in ("summarise", "advance", "weights", "forget")
    )


@pytest.fixture(autouse=True)
def added_kinds(monkeypatch):
    for kind in (Stepped, Opaque):
        monkeypatch.setitem(catalogue.KINDS, kind.name, f"{__name__}:{kind.__name__}")


@pytest.fixture
def answers(monkeypatch):
    """By model, each site's name with each of its answers to the auditor."""
    found, honestly = {}, Site.answer_seal

    def answer_seal(site, sent):
        found.setdefault(sent.model, []).append((site._party.name, answer := honestly(site, sent)))
        return answer

    monkeypatch.setattr(Site, "answer_seal", answer_seal)
    return found


@contextmanager
def enrolled(folder, **settings):
    """Two custodians, with labels that every kind can take."""
    rows = {site: [[*row[:-1], str(at % 3)] for at, row in enumerate(people(site))] for site in SITES}
    with custodians(
        folder, rows=rows, **{"schema": SMALL, "privacy_budget": {"epsilon": 100}} | settings
    ) as sites:
        sites.enrol()
        yield sites


@contextmanager
def held_before_its_seal(sites, **plan):
    """The model is trained, and its seal waits until the end of the block."""
    with (
        mock.patch.object(Training, "seal", side_effect=ExpungeError(Reason.UNAVAILABLE, "not yet")),
        mock.patch.object(sites.client, "wait_seconds", 0),
    ):
        sites.train(**plan)
        eventually(lambda: sites.client.model("model").state == "sealing")
        yield


def assert_holds_no_records(sites):
    assert [sites.client.fleet.servers[site].servicer.site._assignments for site in SITES] == [{}, {}]


def test_every_kind_is_sealed_under_each_audit_and_then_erases(tmp_path, answers, monkeypatch):
    monkeypatch.setattr(Training, "answer", None)
    with enrolled(tmp_path, both=False) as sites:
        public = design(sites.schema.layout.synthesise(10, np.random.default_rng(0)))
        save_file({"public": public}, tmp_path / "public.safetensors")
        for kind in sorted(catalogue.KINDS.keys() - {"local-tree", "opaque"}):
            for audit in (each := catalogue.kind_class(kind)).audits:
                given = tmp_path / "public.safetensors" if kind == "pate" else None
                plan = {"kind": kind, "audit": audit, "settings": SETTINGS.get(kind, {}), "given": given}
                model = sites.train(name := f"{kind} {audit}", **plan)
                assert model.state == "serving", (name, model.reason)
                assert sorted(site for site, _ in answers[name]) == sorted(
                    SITES * (3 if each is Stepped else 1)
                )
                sent = {array for _, answer in answers[name] for array in answer.sums.shapes}
                assert "gradient" not in sent and (audit == "q1" or sent.isdisjoint(each.parameters))
        assert_holds_no_records(sites)
        sites.client.delete_records()
        request = sites.erase(SOMEONE)
        assert (request.state, verdicts(request).keys()) == ("erased", answers.keys()), request.reason


@pytest.mark.parametrize(
    ("cheat", "reasons"),
    [
        ("false-hessian", {"exact": "", "logistic": ""}),
        ("stops-early", {"exact": "", "logistic": NOT_TRAINED}),
        ("counts-twice", {"exact": "", "logistic": ""}),
        (
            "trains-on-outsider",
            dict.fromkeys(("exact", "logistic"), "summed 61 records, and the subjects enrolled 60"),
        ),
    ],
)
def test_every_cheat_at_the_seal_is_caught(tmp_path, cheat, reasons):
    with enrolled(tmp_path, processors=("lead", {"name": "north", "cheat": cheat}, "south")) as sites:
        for kind, reason in reasons.items():
            for audit in ("q1", "q2"):
                # Masks would stop a lead that leaves a site out before it came to the seal.
                masked = (cheat, kind) != ("stops-early", "exact")
                model = sites.train(f"{kind} {audit}", kind=kind, audit=audit, holder="north", masked=masked)
                assert (
                    model.state == "retired"
                    and "the seal is refused" in model.reason
                    and reason in model.reason
                )
        assert_holds_no_records(sites)


def test_an_outsider_is_caught_though_a_site_adds_them_twice_and_hides_it(tmp_path, monkeypatch):
    honestly = Assignment.summarise

    def with_an_outsider(assignment, classes, broadcast):
        cohort = assignment.cohort
        assignment = replace(
            assignment, cohort=type(cohort)(wire.unpack_layout(assignment.order.model.layout))
        )
        first = cohort.parts[0]
        outsider = replace(first, encoded=first.encoded[:1], labels=first.labels[:1], owned=np.ones(1, int))
        assignment.cohort.parts = [*cohort.parts, outsider]
        return honestly(assignment, classes, broadcast)

    with enrolled(tmp_path) as sites:
        monkeypatch.setattr(Assignment, "summarise", with_an_outsider)
        for kind in ("exact", "logistic"):
            assert (
                "summed 62 records, and the subjects enrolled 60"
                in sites.train(kind, kind=kind, sites=SITES).reason
            )


def test_a_lead_cannot_pass_a_round_of_its_own_choosing(tmp_path, answers):
    """Each has sums that are true for the broadcast that it sent."""

    def leading(alter):
        def fit(lead, order, job, honestly=Lead.fit):
            vars(kind := replace(job.kind)).update(alter(job.kind))
            return honestly(lead, order, replace(job, kind=kind))

        return mock.patch.object(Lead, "fit", fit)

    def hides_in_the_centres(kind):
        return {"start": lambda *terms: {"centres": kind.start(*terms)["centres"] * (1 + 1e-12)}}

    def skips_a_round(kind):
        return {"start": lambda *terms: kind.start(*terms) | {LEAD_ONLY + "left": np.array(1.0)}}

    def stays_in_the_noisy_phase(kind):
        def advance(classes, broadcast, total):
            return State(
                tuple(classes),
                {
                    "centres": broadcast["centres"],
                    "sums": total["sums"][:, :-1].T * 0,
                    "counts": np.ones(len(classes)),
                },
            )

        return {"advance": advance}

    with enrolled(tmp_path, both=False) as sites:
        for kind, alter in {
            "k-means": hides_in_the_centres,
            "stepped": skips_a_round,
            "private-k-means": stays_in_the_noisy_phase,
        }.items():
            with leading(alter):
                model = sites.train(kind, kind=kind)
            assert (
                model.state == "retired"
                and "does not follow from the rounds that north accepted" in model.reason
            )
        assert answers["private-k-means"] == []


def test_a_real_newton_step_short_of_the_optimum_is_refused(tmp_path):
    """Its scores and its Hessian are just what the sites' last round gives."""

    def fit(lead, order, job, honestly=Lead.fit):
        if job.kind.name == "svm":
            return honestly(lead, order, replace(job, kind=replace(job.kind, smoothing=0.5)))
        with mock.patch.object(convex, "CONVERGED", 1e-4):
            return honestly(lead, order, job)

    with enrolled(tmp_path) as sites, mock.patch.object(Lead, "fit", fit):
        for kind in ("logistic", "svm"):
            for audit in ("q1", "q2"):
                plan = {"kind": kind, "audit": audit, "settings": SETTINGS[kind]}
                assert NOT_TRAINED in sites.train(f"{kind} {audit}", **plan).reason


def test_rounding_in_an_ill_conditioned_model_does_not_cost_it_its_seal(tmp_path):
    """The holder's solve and the sites' terms round differently, by more than the largest resolution."""
    with custodians(tmp_path) as sites:
        sites.enrol()
        assert (model := sites.train(audit="q2", settings={"l2": 1e-9})).state == "serving", model.reason


def test_a_kind_whose_sites_would_send_its_parameters_is_refused_q2(tmp_path):
    with enrolled(tmp_path) as sites:
        model = sites.train(kind="opaque", audit="q2")
        assert model.state == "retired" and "order it with q1" in model.reason


@pytest.mark.parametrize("kind", ["logistic", "private-logistic"])
def test_parties_that_restart_before_the_seal_give_the_same_model(tmp_path, kind):
    with enrolled(tmp_path, both=False) as sites:
        fleet = sites.client.fleet
        with held_before_its_seal(sites, kind=kind, audit="q1"):
            assert_holds_no_records(sites)
            before = held_state(sites.client, "model").arrays
            fleet.stop(*SITES, "controller")
            fleet.start("north", "controller")
        assert (
            model := eventually(lambda: "south" in (m := sites.client.model("model")).reason and m)
        ).state == "sealing"
        fleet.start("south")
        model = eventually(lambda: (m := sites.client.model("model")).state == "serving" and m)
        after = held_state(sites.client, "model").arrays
        assert all(np.array_equal(before[name], after[name]) for name in before)
        assert sorted(each.signer for each in model.statements[1:]) == ["lead", *SITES]
        assert peek(model.statements[0], pb.Seal).fits == (kind == "private-logistic")
        assert not sites.client.register().troubles


@pytest.mark.parametrize("only", ["*", "store.sqlite*"])
def test_a_controller_that_is_restored_to_before_the_seal_takes_it_from_the_auditor(tmp_path, only):
    with custodians(tmp_path) as sites:
        sites.enrol()
        with held_before_its_seal(sites):
            sites.back_up("controller")
        seal = eventually(lambda: (m := sites.client.model("model")).state == "serving" and m).statements[0]
        sites.client.delete_records()
        sites.restore("controller", only=only)
        sites.client.settle()
        model = sites.client.model("model")
        assert (model.state, model.statements[0]) == ("serving", seal), model.reason
        assert sorted(each.signer for each in model.statements[1:]) == ["lead", *SITES]
        assert verdicts(sites.erase(BOTH)) == {"model": "verified"}
        sites.assert_trained_on(sites.without(BOTH))


def test_a_model_that_is_retired_while_a_site_stays_away_stops_serving_at_once(tmp_path):
    with enrolled(tmp_path) as sites:
        client, query = sites.client, sites.encoded([SOMEONE])[0]
        with held_before_its_seal(sites):
            client.fleet.stop("south")
        eventually(lambda: "south" in client.model("model").reason)
        client.predict("model", query, check=False)
        client.change_model("model", "retire")
        client.settle()
        assert client.model("model").state == "retiring"
        with pytest.raises(ExpungeError) as refusal:
            client.predict("model", query, check=False)
        assert refusal.value.reason is Reason.MODEL_RETIRED
        client.fleet.start("south")
        eventually(lambda: client.model("model").state == "retired")
        assert sites.erase(BOTH).state == "erased"


def test_a_site_that_is_lost_between_two_pieces_is_asked_again(tmp_path, answers, monkeypatch):
    monkeypatch.setattr(site_totals, "NUMBERS_AT_ONCE", 16)
    honestly, lost = Site.answer_seal, []

    def answer_seal(site, sent):
        if sent.first and site._party.name == "south" and not lost:
            lost.append(site._assignments.pop(sent.model))
        return honestly(site, sent)

    monkeypatch.setattr(Site, "answer_seal", answer_seal)
    with enrolled(tmp_path) as sites:
        sites.train()
        eventually(lambda: sites.client.model("model").state == "serving")
        firsts = [
            answer.sums.words
            for site, answer in answers["model"]
            if (site, answer.sums.first) == ("north", 0)
        ]
        assert len(lost) == 1 and len(set(firsts)) == 2
        assert sites.erase(BOTH).state == "erased"


def test_a_request_that_comes_before_the_seal_is_carried_out_after_it(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol()
        with held_before_its_seal(sites):
            request = sites.ask(BOTH)
            assert sites.outcome(request).state != "erased"
        eventually(lambda: sites.outcome(request).state == "erased")
        sites.assert_trained_on(sites.without(BOTH))


def test_one_custodian_can_be_the_only_site_or_share_a_model_with_the_controller(tmp_path, answers):
    with custodians(tmp_path, both=False) as sites:
        sites.enrol([row[0] for row in sites.rows["north"]])
        for audit in ("q1", "q2"):
            assert sites.train(audit, kind="logistic", audit=audit, sites=["north"]).state == "serving"
        sites.client.consent([str(row) for row in range(41, 61)])
        assert sites.train("mixed").state == "serving"
        assert held_state(sites.client, "mixed").arrays["counts"].sum() == 50
        assert {site for site, _ in answers["mixed"]} > {"north"}


def test_a_lead_cannot_choose_the_offsets_of_text(tmp_path):
    texts, labels = corpus.messages(60)
    rows = {
        site: [[*row[:-2], texts[30 * n + at], labels[30 * n + at]] for at, row in enumerate(people(site))]
        for n, site in enumerate(SITES)
    }
    schema = {
        "classes": sorted(set(labels)),
        "columns": [{"type": "text", "name": "mean perimeter", "buckets": 64}],
    }

    def fit(lead, order, job, honestly=Lead.fit):
        return honestly(
            lead, order, replace(job, given=job.given | {OFFSET + "moments": np.eye(65, 2) * 1024})
        )

    with custodians(tmp_path, rows=rows, schema=schema) as sites:
        sites.enrol()
        plans = [{"audit": "q1"}, {"audit": "q2"}, {"masked": False}]
        for number, plan in enumerate(plans):
            assert sites.train(f"honest {number}", **plan).state == "serving"
            assert held_state(sites.client, f"honest {number}").arrays["moments"].min() < 0
            with mock.patch.object(Lead, "fit", fit):
                assert NOT_TRAINED in sites.train(f"chosen {number}", **plan).reason
