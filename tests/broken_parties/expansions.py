"""Processors and auditors that expand records wrongly."""

from dataclasses import replace

from broken_parties.breaking import breaks
from broken_parties.processors import SUCCEEDED
from expunge.evidence import answers
from expunge.features.expansion import Expansion
from expunge.features.layout import Layout
from expunge.models import predictor
from expunge.protocol import wire
from expunge_auditor import audited_model
from expunge_processor import holdings, site


def reads_layouts(p, module, read):
    """Only this module's view changes, since the suite reads layouts too."""
    p.patch(module, "wire", type("Wire", (), {**vars(wire), "unpack_layout": read}))


def with_seed_0(blocks):
    layout = wire.unpack_layout(blocks)
    return replace(layout, expansion=replace(layout.expansion, seed=0))


@breaks("processor.expansion.sums", "is not, bit for bit")
def trains_with_another_seed(p):
    reads_layouts(p, site, with_seed_0)


@breaks("processor.expansion.changes", "the scores served")
def serves_with_another_seed(p):
    reads_layouts(p, holdings, with_seed_0)


@breaks("processor.expansion.blinds", "does not add up to its constant")
def scores_any_blinds(p):
    p.returns(answers, "check_vectors")


@breaks("processor.expansion.distilled", "the scores served")
def distils_from_too_few_records(p):
    p.around(predictor, "transfer_set", lambda make, layout: make(Layout(layout.blocks)))


@breaks("processor.expansion.records", SUCCEEDED)
def rounds_a_choice(p):
    p.patch(Layout, "check", lambda *_: None)


def leniently(blocks):
    return Layout(wire.unpack_layout([b for b in blocks if b.shape != "expansion"]).blocks, Expansion())


@breaks("processor.expansion.layouts", f"two expansions: expected BAD_INPUT, {SUCCEEDED}")
def takes_records_for_any_expansion(p):
    reads_layouts(p, site, leniently)


@breaks("auditor.expansion.audits", "SEAL_REFUSED")
def audits_with_another_seed(p):
    reads_layouts(p, audited_model, with_seed_0)


@breaks("auditor.expansion.scores", "does not add up to its constant")
def scores_any_vector(p):
    p.returns(answers, "check_vectors")


@breaks("auditor.expansion.layouts", f"two expansions: expected BAD_INPUT, {SUCCEEDED}")
def opens_a_change_for_any_expansion(p):
    reads_layouts(p, audited_model, leniently)
