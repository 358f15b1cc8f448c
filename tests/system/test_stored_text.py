"""What the services store of a text column gives no message back, and is still erased exactly."""

import numpy as np
import pytest

import corpus
from expunge.attacks import read_stored, recovery
from expunge.errors import ExpungeError, InputError, Reason
from expunge.models.kind import OFFSET, State
from expunge.models.summation.exact import Exact
from expunge.protocol import wire
from expunge.v1 import ModelSpec
from expunge.v1 import controller_pb2 as pb
from expunge_controller.models import given
from expunge_operator import actions
from expunge_operator.inputs.models import populate
from expunge_processor.flower import messages
from expunge_processor.lead import Lead
from expunge_sim.invariants.rebuilding import differences
from expunge_sim.offsets import note_offsets
from oracles import everything_at, held_state, rebuilt_sums, without
from simulations import scenario, started, trained, verdicts

COLUMNS = [
    {"type": "category", "name": "town", "values": ["north", "south"]},
    {"type": "text", "name": "text", "buckets": 256},
]


@pytest.fixture
def setting(tmp_path):
    """Eighty messages, of which the first is a class of its own."""
    texts, labels = corpus.messages(80)
    labels[0] = "odd"
    rows = (f"{('north', 'south')[i % 2]},{texts[i]},{labels[i]}" for i in range(80))
    (path := tmp_path / "messages.csv").write_text("\n".join(["town,text,label", *rows]))
    return {"data": {"path": str(path), "label": "label"}, "schema": {"columns": COLUMNS}}


def order(client, kind, given=None, **settings):
    """Past the operator's own checks."""
    spec = ModelSpec(name="direct", purpose="training", holder="a", relation="trained", audit="q1", kind=kind)
    spec.MergeFrom(ModelSpec(sites=["a"], settings=settings))
    new = pb.NewModel(spec=spec, given=wire.pack_arrays(given or {}))
    client.operator.controller.bulk(lambda stub: stub.CreateModel, new, pb.Model)
    client.settle()
    return client.model("direct")


def offsets_in(client, model, members):
    held = held_state(client, model).arrays
    return {name: held[name] - sums for name, sums in rebuilt_sums(client, members).items()}


def read_from(client, model):
    guesses = read_stored(Exact(), held_state(client, model), client.population.schema.layout)
    return recovery(guesses, client.population.encoded)


def test_by_default_no_message_is_read_and_erasures_are_exact(tmp_path, setting):
    kinds = {"exact": "q1", "ls-svm": "q2", "newton-logistic": "q2"}
    models = [{"name": kind, "kind": kind, "audit": audit} for kind, audit in kinds.items()]
    models += [{"name": "plain", "settings": {"noise": 0}}]
    with trained(tmp_path / "run", processors=("a", "b"), models=models, **setting) as client:
        members = client.population.members
        assert read_from(client, "plain").whole > 60
        assert [read_from(client, kind).most for kind in kinds] == [0, 0, 0]
        before, erased = offsets_in(client, "exact", members), ("5", "1")
        for subject in erased:
            request = client.erase(subject)
            assert {(f.verdict, f.guarantee) for f in request.findings} == {("verified", "exact")}
        after = offsets_in(client, "exact", without(client, *erased))
        assert np.array_equal(after["gram"], before["gram"]) and not after["counts"].any()
        assert np.array_equal(after["moments"], before["moments"][:, [0, 2]])


def test_nobody_keeps_the_offsets_or_their_seed_and_no_site_is_sent_them(tmp_path, setting, monkeypatch):
    seeds, sent, keyed, to_flower = set(), set(), given.Keyed, messages.record
    monkeypatch.setattr(given, "Keyed", lambda seed: seeds.add(seed) or keyed(seed))
    monkeypatch.setattr(messages, "record", lambda arrays: sent.update(arrays) or to_flower(arrays))
    with trained(tmp_path / "run", **setting) as client:
        offsets, (seed,) = offsets_in(client, "model", client.population.members), seeds
        secrets = [seed, np.array(list(seed), float).tobytes(), offsets["gram"][20_000:20_500].tobytes()]
        stored = everything_at(client.folder.path)
        assert [where for where, data in stored.items() if any(each in data for each in secrets)] == []
    assert sent == {"gram", "moments", "counts"}


def test_a_lead_that_hides_a_second_copy_of_someone_is_refused_its_seal(tmp_path, setting, monkeypatch):
    with started(tmp_path / "run", **setting) as stage:
        client, fit = stage.client, Lead.fit

        def twice(self, order, job):
            state = fit(self, order, job)
            copy = rebuilt_sums(client, ["2"])["gram"]
            return State(state.classes, state.arrays | {"gram": state.arrays["gram"] + copy})

        monkeypatch.setattr(Lead, "fit", twice)
        actions.set_up(stage)
        assert "seal is refused" in client.model("model").reason


def test_the_controller_itself_applies_the_default(tmp_path, setting):
    with trained(tmp_path / "run", keep_records=True, **setting) as client:
        for kind in ("logistic", "svm", "network"):
            with pytest.raises(ExpungeError, match="Use an exact, ls-svm") as refusal:
                order(client, kind)
            assert refusal.value.reason is Reason.NOT_ALLOWED
        with pytest.raises(ExpungeError, match="takes no given array"):
            order(client, "exact", {OFFSET + "seed": np.zeros(32)})
        assert order(client, "exact").state == "serving" and read_from(client, "direct").most == 0
        assert verdicts(client.erase("7")) == {"model": "verified", "direct": "verified"}


def test_a_scenario_is_refused_before_anything_starts(setting):
    with pytest.raises(InputError, match="would give back the messages"):
        populate(scenario(models=[{"name": "m", "kind": "logistic"}], **setting))
    populate(scenario(models=[{"name": "m", "kind": "logistic", "settings": {"text_noise": 0}}], **setting))


def test_the_simulation_compares_with_a_rebuild_plus_the_first_offsets(tmp_path, setting):
    with trained(tmp_path / "run", **setting) as client:
        note_offsets(client)
        for subject in ("5", "1"):
            client.erase(subject)
        model, labels = (
            client.model("model"),
            dict(zip(client.population.table.subjects, corpus.messages(80)[1], strict=True)),
        )
        assert list(differences(client, model, without(client, "5", "1"), "them")) == []
        # Someone else of the same class, so that the counts agree.
        other = next(subject for subject in without(client, "5", "1") if labels[subject] == labels["5"])
        assert len(list(differences(client, model, without(client, other, "1"), "them"))) == 2


def test_a_regression_gets_offsets_in_the_spread_that_the_controller_drafts(tmp_path):
    texts, prices = corpus.messages(120)[0], np.random.default_rng(0).normal(500, 100, 120)
    rows = (f"north,{text},{price}" for text, price in zip(texts, prices, strict=True))
    (path := tmp_path / "prices.csv").write_text("\n".join(["town,text,label", *rows]))
    setting = {"data": {"path": str(path), "label": "label"}, "schema": {"columns": COLUMNS}}
    with trained(tmp_path / "run", models=[{"name": "model", "kind": "ridge"}], **setting) as client:
        assert read_from(client, "model").most == 0
        assert verdicts(client.erase("7")) == {"model": "verified"}


def test_few_subjects_in_many_buckets_get_larger_offsets(tmp_path, setting):
    setting["schema"] = {"columns": [{"type": "text", "name": "text", "buckets": 1024}]}
    with trained(tmp_path / "run", **setting) as client:
        assert held_state(client, "model").arrays["text_noise"] == 2 and read_from(client, "model").whole == 0


def test_a_class_can_join_a_model_with_offsets(tmp_path, setting):
    with trained(tmp_path / "run", **setting) as client:
        note_offsets(client)
        client.erase("1")
        client.consent(["1"])
        client.change_model("model", "join")
        client.settle()
        held = held_state(client, "model")
        assert held.classes == ("ham", "odd", "spam") and client.model("model").state == "serving"
        gram = rebuilt_sums(client, client.population.members)["gram"]
        assert np.array_equal(held.arrays["gram"] - gram, client.offsets["model"].arrays["gram"])
