"""Sites that answer a seal wrongly, and auditors that take their total on trust."""

from unittest.mock import ANY

from broken_parties.auditors import SEALED, is_lax_about_the_hessian
from broken_parties.breaking import breaks
from expunge.errors import ExpungeError, Reason
from expunge_auditor import examiner, sealing, site_totals
from expunge_auditor.judgement import Discrepancy
from expunge_processor import site


def alters_sealing(p, alter):
    """Call `alter` with each SealAnswers that this party makes, and no stand-in's."""

    def prepare(honestly, terms):
        key = honestly(terms)
        if seal := p.servicer.site._assignments[terms.model].seal:
            alter(seal)
        return key

    p.around(p.servicer.site, "prepare", prepare)


@breaks("processor.seal.total", "the total is not the sums")
def counts_no_rows(p):
    def alter(seal):
        p.around(seal, "answer", lambda answer, sent, rows, summarise: answer(sent, 0, summarise))

    alters_sealing(p, alter)


@breaks("processor.seal.parameters", "a direction for each feature")
def sends_its_parameters(p):
    alters_sealing(p, lambda seal: p.patch(seal, "_conceal", lambda own, *_: dict(own)))


@breaks("processor.seal.accepted", "it answered at another θ")
def answers_at_the_auditors_theta(p):
    # The masks cancel only if the other site, a stand-in in this process, does the same.
    p.patch(site.SealAnswers, "_accepted_point", lambda self, number, broadcast: broadcast)


@breaks("processor.seal.once", "a challenge after the last piece")
def keeps_the_records(p):
    p.returns(p.servicer.site, "_destroy")


@breaks("processor.seal.apart", "a round after EndRounds")
def goes_on_answering_the_lead(p):
    def end_rounds(honestly, sent):
        closed = honestly(sent)
        p.servicer.site._assignments[sent.model].ended = False
        return closed

    p.around(p.servicer.site, "end_rounds", end_rounds)


@breaks("processor.seal.restart", "has forgotten its rounds")
def keeps_its_rounds_in_memory(p):
    closed = []
    p.alters_reply("EndRounds", lambda reply: closed.append(reply.rounds))

    def check(terms):
        if terms.rounds and terms.rounds not in closed:
            raise ExpungeError(Reason.WRONG_STATE, "it has forgotten its rounds")

    p.alters_request("Prepare", check)


@breaks("processor.seal.parts", "a seal of one subject fewer")
def answers_for_any_subjects(p):
    p.returns(site, "manifest_root", b"")


@breaks("auditor.seal.sites", "ended with SEAL_REFUSED")
def takes_the_total_for_the_state(p):
    p.returns(site_totals, "is_probed", False)


@breaks("auditor.seal.sites-compared", "the cheat counts-twice")
def compares_no_scores(p):
    p.returns(sealing, "agree", True)
    p.returns(examiner, "contradicts", False)


breaks("auditor.seal.sites-logistic", "the cheat false-hessian")(is_lax_about_the_hessian)


@breaks("auditor.seal.sites-rows", SEALED)
def counts_no_records(p):
    p.returns(site_totals.SiteTotals, "_check_rows")


@breaks("auditor.seal.sites-parts", SEALED)
def takes_any_root(p):
    p.returns(site_totals, "manifest_root", ANY)


@breaks("auditor.seal.sites-down", "a seal whose site is down")
def blames_a_site_that_is_down(p):
    def rebuild(*arguments):
        raise Discrepancy("a site has not answered")

    p.patch(site_totals.SiteTotals, "rebuild", rebuild)
