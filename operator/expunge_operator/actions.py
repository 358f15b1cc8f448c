"""The operator's orders, each made, awaited and told to the user. Commands and events share them."""

from expunge.evidence.signing import peek
from expunge.models.imports import is_import_path
from expunge.runtime.worker import begin
from expunge.v1 import Destruction, Grant, Model
from expunge.vocabulary import ModelState
from expunge_operator.client.schema_change import SchemaChange
from expunge_operator.client.sites import FolderSites
from expunge_operator.inputs.models import check_models
from expunge_operator.inputs.population import omissions
from expunge_operator.label_kinds import with_kind_for_label
from expunge_operator.output import in_words, line
from expunge_operator.plan import EVALUATION, GrantPlan, ModelPlan, Plan
from expunge_operator.retraining_plan import RetrainingPlan
from expunge_operator.session import Session

_ORDERS = {
    "join": "Everyone who has consented since joins {}.",
    "retire": "The operator retires {}.",
    "reaudit": "The operator has {} audited again.",
}


def condition(model: Model) -> str:
    """The model's state, or `failed` while an audit's failure stands."""
    return "failed" if model.failure else model.state


def tell_of(session: Session, name: str, expect: str | None) -> None:
    """Say how a model stands, and note it if that is not the `expect`ed condition."""
    model = session.client.model(name)
    session.expect(f"the model {name}", expect, condition(model))
    if condition(model) == ModelState.SERVING and model.reason:
        session.say(f"  {name} at {model.spec.holder} is serving, but {model.reason}.")
        session.expect(f"the last change to {name}", "no obstacle", model.reason)
    elif condition(model) == ModelState.SERVING:
        session.say(
            f"  {name} at {model.spec.holder} is sealed and serving, from {model.subjects:,} subjects."
        )
    else:
        why = model.failure or model.reason or "its source is not ready, or may not be copied"
        session.say(f"  {name} at {model.spec.holder} is {condition(model)}: {why}.")


def make_model(session: Session, plan: ModelPlan) -> None:
    """Order a model to be trained or derived, wait for it, and measure it."""
    text = _announce(session, plan)
    session.client.create_model(plan)
    finish_model(session, plan, text)


def _announce(session: Session, plan: ModelPlan) -> str:
    if plan.source:
        text = f"Deriving {plan.name} from {plan.source} ({plan.relation})"
    else:
        kind = f"{plan.kind}, " * (plan.kind != plan.name or not is_import_path(plan.kind))
        text = f"Training {plan.name} ({kind}audited by {plan.audit.upper()})"
    session.say(f"{text}.")
    return text


def finish_model(session: Session, plan: ModelPlan, text: str) -> None:
    """Wait for a model that has been ordered, with this text beside the spinner, and measure it."""
    with session.working(text):
        session.client.wait_for(models=[plan.name])
        session.results.measuring.first(plan.name)
    tell_of(session, plan.name, plan.expect)


def make_grant(session: Session, plan: GrantPlan) -> Grant:
    session.say(f"A grant from {plan.issuer or session.client.folder.scenario.controller.name} to {plan.to}.")
    return session.client.grant(plan)


def recheck(session: Session) -> list[str]:
    """Returns the models that could not be checked."""
    session.say("The auditor re-checks every served model.")
    unchecked = session.client.recheck()
    session.client.wait_for()
    for name in unchecked:
        session.say(f"  {name} could not be checked: a holder is down, or it is behind its source.")
    return unchecked


def change_model(session: Session, model: str, change: str, expect: str | None = None) -> None:
    """Order a `join`, a `retire` or a `reaudit`, and wait for it."""
    session.say(_ORDERS[change].format(model))
    session.client.change_model(model, change)
    session.client.wait_for(models=[model])
    tell_of(session, model, expect or ("retired" if change == "retire" else "serving"))


def retrain(session: Session, plan: RetrainingPlan, expect: str = "serving") -> None:
    """Order a model to be trained again, and wait for it."""
    if plan.changes_schema:
        return _change_schema(session, plan, expect)
    session.client.follow_schema()
    asked = session.client.retraining(plan, session.client.folder.schema)
    session.say(text := f"Retraining {plan.model} ({asked.model.spec.kind}).")
    session.client.order_retraining(asked)
    with session.working(text.rstrip(".")):
        session.client.wait_for(models=[plan.model])
    session.client.follow_schema()
    return tell_of(session, plan.model, expect)


def _change_schema(session: Session, plan: RetrainingPlan, expect: str) -> None:
    client, old = session.client, session.client.folder.schema
    with session.working("Checking the new schema"):
        change = SchemaChange(client, plan)
    with session.working("Encoding the records", len(change.enrolled)) as advance:
        done = change.carry_out(advance)
    before, after = ([column.name for column in each.columns] for each in (old, done.schema))
    differences = [
        f"{word} {in_words(names) if len(names) <= 5 else f'{len(names):,} columns'}"
        for word, names in (
            ("with", [n for n in after if n not in before]),
            ("without", [n for n in before if n not in after]),
        )
        if names
    ]
    size = f"{len(after):,} columns as {done.schema.layout.width:,} features"
    session.say(
        f"The schema is now {', '.join([size, *differences])}: {client.folder.path / 'scenario.toml'}"
    )
    for remark in done.remarks:
        line(session.out, f"  {remark}")
    if done.subjects:
        session.say(
            f"  The records of {done.subjects:,} subjects are encoded by it. Their consents are unchanged."
        )
    if done.left_out:
        session.say(f"  {done.left_out:,} who have a basis are left out, until they consent again.")
    why = ", since the new records cannot erase anyone from a model of the old ones" * (len(done.models) > 1)
    session.say(f"Retraining {in_words(done.models)}{why}.")
    with session.working("Retraining"):
        client.wait_for(models=done.models)
    client.follow_schema()
    for name in done.models:
        tell_of(session, name, expect if name == plan.model else "serving")


def revoke(session: Session, grant_id: str) -> None:
    session.say(f"The controller revokes the grant {grant_id}.")
    session.client.revoke(grant_id)
    register = session.client.register()
    ended = {each.grant.holder for each in register.grants if each.state == "revoked"}
    specs = (model.spec for model in register.models if model.state != ModelState.RETIRED)
    session.client.wait_for(models=[spec.name for spec in specs if ended & {spec.holder, *spec.sites}])


def delete_records(session: Session) -> None:
    statement = session.client.delete_records()
    if session.client.sites:
        kept = in_words(peek(statement, Destruction).kept)
        session.say(f"The sites delete their encoded records{f'. What remains is {kept}' * bool(kept)}.")
        return
    kept = "".join(f", but for {what}" for what in peek(statement, Destruction).kept)
    escrow = " and escrow" * session.client.register().escrow
    keepers = "Escrow holds" if session.client.derived else f"The subjects' kits{escrow} hold"
    session.say(f"The raw records are deleted{kept}. {keepers} them now.")


def agree_on_schema(session: Session, sites: FolderSites, scenario: Plan) -> list[str]:
    """Give a new folder its schema, and return a line for each column that is left out or in doubt.

    `scenario` is what the folder was made from. Raises `InputError` if a model cannot have this schema.
    """
    folder = session.client.folder
    with session.working("Asking the sites about their files"):
        draft, notes = sites.draft()
        undecided = folder.scenario.model_copy(update={"kind_from_label": scenario.kind_from_label})
        decided, remarks = with_kind_for_label(undecided, sites.quantity)
        check_models(decided, draft.schema, sites.roster)
    folder.complete(decided.with_draft(draft.schema, draft.left_out))
    return [*omissions(draft.left_out), *notes, *remarks]


def enrol(session: Session) -> None:
    """Enrol everyone in the data who has never been enrolled."""
    client = session.client
    if client.sites:
        check_models(client.folder.scenario, client.folder.schema, client.sites.roster)
        with session.working("Checking the sites' files"):
            client.sites.check()
    population = client.people
    cautions = begin(list[str] if client.sites else client.population.cautions)
    with session.working("Enrolling", len(population.members) + len(population.held_out)) as advance:
        client.enrol(population.members, progress=advance)
        client.enrol(population.held_out, [EVALUATION], progress=advance)
    held = f", and {len(population.held_out):,} only to measuring accuracy" if population.held_out else ""
    session.say(f"{len(population.members):,} subjects consent to training{held}.")
    if client.sites and (shared := client.sites.roster.lists.shared):
        session.say(f"  Ids that are at several sites, and are each taken for one person: {shared:,}.")
    for sentence in cautions.result():
        line(session.out, sentence)


def set_up(session: Session) -> None:
    """Enrol, grant, train, seal and delete. It goes on from wherever the controller says that it stopped."""
    client, scenario = session.client, session.client.folder.scenario
    register = client.register()
    made = {model.spec.name for model in register.models} & {plan.name for plan in scenario.models}
    if not (made or register.HasField("deletion")):
        enrol(session)
        ended = {each.grant.grant_id for each in register.grants if each.state in ("revoked", "expired")}
        for grant in (grant for grant in scenario.all_grants() if grant.grant_id not in ended):
            if scenario.grants is None:
                client.grant(grant)
            else:
                make_grant(session, grant)
    early = [p for p in scenario.models if scenario.train_together and not (p.source or p.name in made)]
    for plan in early:
        client.create_model(plan)
    for plan in scenario.models:
        if plan in early:
            finish_model(session, plan, _announce(session, plan))
        elif plan.name in {model.spec.name for model in client.register().models}:
            finish_model(session, plan, f"Waiting for {plan.name}")
        else:
            make_model(session, plan)
    if not (scenario.keep_records or client.register().HasField("deletion")):
        with session.expecting("deleting the records"):
            delete_records(session)
