"""A curious lead reads the other sites' records without the defences, and none with them."""

import pytest

import corpus
from expunge_sim.bench.leads import try_lead

CANCER = {"bundled": "breast-cancer", "limit": 60, "holdout": 0}


@pytest.mark.parametrize(
    ("model", "reads"), [({"masked": False}, True), ({"settings": {"text_noise": 0}}, True), ({}, False)]
)
def test_messages_are_hidden_by_masks_and_a_sites_offsets_together(tmp_path, model, reads):
    rows = (f"{text},{label}" for text, label in zip(*corpus.messages(60), strict=True))
    (path := tmp_path / "messages.csv").write_text("\n".join(["text,label", *rows]))
    schema = {"columns": [{"type": "text", "name": "text", "buckets": 256}]}
    reading = try_lead(
        "reads-site-sums", {"path": path, "label": "label", "holdout": 0}, model, schema=schema
    )
    assert reading.state == "serving" and reading.records == 40
    assert reading.read > 30 if reads else reading.read == 0


def test_a_lead_that_probes_reads_everyone_or_is_named_and_reads_nobody():
    unmasked = try_lead("probes-sites", CANCER, {"kind": "logistic", "masked": False})
    assert (unmasked.state, unmasked.read, unmasked.records) == ("serving", 40, 40)
    masked = try_lead("probes-sites", CANCER, {"kind": "logistic"})
    assert (masked.state, masked.read) == ("retired", 0)
    assert "south refuses the lead, lead: its first broadcast" in masked.reason


def test_only_a_lead_that_is_a_site_can_steer(tmp_path):
    rows = (f"{n % 2},{n % 7},{n % 11},{n % 13},{n % 17},{n % 19}" for n in range(300))
    (path := tmp_path / "table.csv").write_text("\n".join(["label,a,b,c,d,e", *rows]))
    sizes = zip("abcde", (7, 11, 13, 17, 19), strict=True)
    schema = {"columns": [{"type": "category", "name": c, "values": [*map(str, range(n))]} for c, n in sizes]}
    data = {"path": path, "label": "label", "holdout": 0}
    inside, outside = (
        try_lead("steers-training", data, {"kind": "logistic"}, lead_is_site=is_site, schema=schema)
        for is_site in (True, False)
    )
    assert inside.state == "serving" and inside.read > 50
    assert (outside.state, outside.read) == ("retired", 0) and "not the Newton step" in outside.reason
