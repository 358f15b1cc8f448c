"""Parties that get a retraining wrong."""

from broken_parties.auditors import trusts_what_is_served
from broken_parties.breaking import breaks
from broken_parties.processors import SUCCEEDED
from expunge_auditor import generations, succession
from expunge_controller.schemas import staging
from expunge_controller.subjects import eligibility
from expunge_controller.tables import SubjectRow
from expunge_processor import changes

breaks("auditor.replace.kept", "expected ['failed'], found ['retrained']")(trusts_what_is_served)


@breaks("processor.replace.successor", "a query to the successor")
def keeps_the_successor(p):
    holdings = p.servicer.holdings
    p.patch(holdings, "commit_replacement", lambda after, _, name: holdings.commit(after, {}, change_id=name))


@breaks("processor.replace.stranger", f"expected WRONG_STATE, {SUCCEEDED}")
def takes_any_model(p):
    p.patch(changes, "replaced_by", lambda model, _: model)


@breaks("auditor.replace.honest", "who is certified")
def keeps_the_old_members(p):
    def take_members(registry, model, name, _):
        registry.forget(name, keeping=model.snapshot)

    p.patch(generations, "take_members", take_members)


@breaks("auditor.replace.unsealed", f"expected WRONG_STATE, {SUCCEEDED}")
def needs_no_seal(p):
    p.returns(succession.Succession, "open")


@breaks("controller.retrain.restricted", "is not, bit for bit")
def retrains_on_the_restricted(p):
    p.around(eligibility, "joinable", lambda _, spec, now: eligibility.sa.select(SubjectRow.pseudonym))
    p.returns(p.servicer.engine.lineage, "holds_ineligible", False)


@breaks("controller.retrain.schema", "whose records are taken")
def encodes_the_restricted_again(p):
    p.around(staging, "with_any_basis", lambda _, now: eligibility.sa.select(SubjectRow.pseudonym))
