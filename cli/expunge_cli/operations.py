"""Commands for the controller's operator: grants, models and records."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge.runtime.clock import day_of
from expunge.vocabulary import Audit, Relation, check_name
from expunge_cli.options import (
    AsJson,
    Folder,
    Purposes,
    SettingsOption,
    Skip,
    Types,
    assignments,
    column_types,
    emit,
)
from expunge_cli.session import attached
from expunge_operator import actions, purging
from expunge_operator.output import as_dict, line, table
from expunge_operator.plan import GrantPlan, ModelPlan
from expunge_operator.purging import TrustedExamples, rank_subjects
from expunge_operator.retraining_plan import RetrainingPlan
from expunge_operator.session import Session

ModelName = Annotated[str, typer.Argument(metavar="MODEL")]


def _finish(session: Session, model: str, as_json: bool) -> None:
    session.results.write()
    answer = as_dict(session.client.model(model))
    del answer["spec"]["layout"], answer["statements"]
    emit(as_json, answer)
    raise typer.Exit(bool(session.unmet))


def grant(
    folder: Folder,
    to: Annotated[str, typer.Argument(metavar="PROCESSOR")],
    issuer: Annotated[
        str | None, typer.Option("--from", help="The processor that delegates. Default: the controller.")
    ] = None,
    purposes: Purposes = None,
    expires_days: Annotated[
        int | None, typer.Option(help="Default: when the issuer's own grant does.")
    ] = None,
    depth: Annotated[int | None, typer.Option(help="How many more hops may follow.")] = None,
    sub_processors: Annotated[
        list[str] | None, typer.Option("--sub-processor", help="Specific authorisation.")
    ] = None,
    notice_days: Annotated[int | None, typer.Option(help="General authorisation, after this notice.")] = None,
    grant_id: Annotated[str | None, typer.Option("--id", help="Default: TO, or FROM>TO.")] = None,
    parent: Annotated[str | None, typer.Option(help="Which of the issuer's grants to delegate from.")] = None,
    as_json: AsJson = False,
) -> None:
    """Art. 28: grant a processor the use of the data, or have one delegate to a sub-processor."""
    who = {"to": to, "from": issuer, "id": grant_id, "parent": parent, "sub_processors": sub_processors or ()}
    limits = {"depth": depth, "expires_days": expires_days, "notice_days": notice_days}
    with attached(folder, as_json=as_json) as session:
        made = actions.make_grant(
            session, GrantPlan.parse(who | limits | {"purposes": purposes or ()}, "the grant")
        )
        line(session.out, f"Its id is {made.grant_id}.")
        emit(as_json, made)


def revoke(
    folder: Folder, grant_id: Annotated[str, typer.Argument(metavar="GRANT")], as_json: AsJson = False
) -> None:
    """End a grant and all below it, whose holders destroy their models. Also objects to one under notice."""
    with attached(folder, as_json=as_json) as session:
        actions.revoke(session, check_name(grant_id))
        emit(
            as_json,
            {"revoked": [g.grant.grant_id for g in session.client.register().grants if g.state == "revoked"]},
        )


def train(
    folder: Folder,
    name: ModelName,
    kind: Annotated[str, typer.Option("--model", metavar="KIND")] = "exact",
    audit: Annotated[Audit, typer.Option(case_sensitive=False)] = Audit.Q1,
    purpose: Annotated[str | None, typer.Option(help="Default: the scenario's first.")] = None,
    holder: Annotated[str | None, typer.Option(help="The lead. Default: the first site, if safe.")] = None,
    sites: Annotated[list[str] | None, typer.Option("--site", help="Default: the scenario's.")] = None,
    settings: SettingsOption = None,
    given: Annotated[Path | None, typer.Option(help="Public or adopted input, as safetensors.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train and seal another model, from the records that are still held."""
    values = {"name": name, "purpose": purpose, "holder": holder, "sites": sites or ()}
    chosen = {"kind": kind, "audit": audit, "settings": assignments(settings), "given": given}
    with attached(folder, as_json=as_json) as session:
        actions.make_model(session, ModelPlan.parse(values | chosen, "the model"))
        _finish(session, name, as_json)


def retrain(
    folder: Folder,
    name: ModelName,
    kind: Annotated[str | None, typer.Option("--model", metavar="KIND", help="Default: as it is.")] = None,
    audit: Annotated[Audit | None, typer.Option(case_sensitive=False, help="Default: as it is.")] = None,
    settings: SettingsOption = None,
    given: Annotated[Path | None, typer.Option(help="Public or adopted input, as safetensors.")] = None,
    without_missing: Annotated[
        bool, typer.Option("--without-missing", help="Leave out those whose records cannot be had.")
    ] = False,
    schema: Annotated[
        Path | None, typer.Option(help="A TOML file with a new schema for every model.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Everyone's rows. Without --schema, a new one is drafted from them.")
    ] = None,
    add_columns: Annotated[
        list[str] | None, typer.Option("--add-column", help="Draft a new schema, with this column.")
    ] = None,
    skip: Skip = None,
    types: Types = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Take rows that are not the enrolled ones.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a model again, from everyone who still has a basis. It serves until its successor is sealed."""
    chosen = {"kind": kind, "audit": audit, "settings": assignments(settings), "given": given}
    columns = {"add_columns": add_columns or (), "skip": skip or (), "types": column_types(types) or {}}
    rows = {
        "schema": schema,
        "data": data,
        "without_missing": without_missing,
        "accept_changes": accept_changes,
    }
    plan = RetrainingPlan.parse(chosen | columns | rows | {"model": name}, "the order")
    with attached(folder, as_json=as_json) as session:
        actions.retrain(session, plan)
        _finish(session, name, as_json)


def derive(
    folder: Folder,
    name: ModelName,
    source: Annotated[str, typer.Option(help="The model that it comes from.")],
    holder: Annotated[str, typer.Option(help="The processor that will hold it.")],
    relation: Annotated[Relation, typer.Option()] = Relation.REPLICA,
    as_json: AsJson = False,
) -> None:
    plan = ModelPlan.parse(
        {"name": name, "source": source, "holder": holder, "relation": relation}, "the model"
    )
    with attached(folder, as_json=as_json) as session:
        actions.make_model(session, plan)
        _finish(session, name, as_json)


def change(context: typer.Context, folder: Folder, model: ModelName, as_json: AsJson = False) -> None:
    with attached(folder, as_json=as_json) as session:
        actions.change_model(session, check_name(model), context.info_name or "")
        _finish(session, model, as_json)


def recheck(folder: Folder, as_json: AsJson = False) -> None:
    """Have the auditor check that every model still serves what it verified. Exits with 1 if not."""
    with attached(folder, as_json=as_json) as session:
        unchecked = actions.recheck(session)
        failures = {
            model.spec.name: model.failure for model in session.client.register().models if model.failure
        }
    line(
        session.out,
        "\n".join(f"  {name} failed: {why}." for name, why in failures.items())
        or "  None that was checked failed.",
    )
    emit(as_json, {"failed": failures, "unchecked": unchecked})
    raise typer.Exit(bool(failures or unchecked))


def delete_records(folder: Folder, as_json: AsJson = False) -> None:
    with attached(folder, as_json=as_json) as session:
        actions.delete_records(session)
        emit(as_json, {"raw_records_held": session.client.register().raw_records_held})


def records(folder: Folder, as_json: AsJson = False) -> None:
    """Art. 30: the record of processing, with purposes, grants, lineage and holds."""
    with attached(folder, as_json=as_json, changes=False) as session:
        register, out = session.client.register(), session.out
    line(out, f"The record of {register.controller} on {day_of(register.now.seconds)}.")
    purposes = [
        (p.name, ", ".join(p.bases), p.notice_version, p.retention_days or "-", p.subjects)
        for p in register.purposes
    ]
    table(out, ("Purpose", "Bases", "Notice", "Days kept", "Subjects"), purposes)
    grants = [
        (g.grant.grant_id, g.grant.issuer, g.grant.holder, ", ".join(g.grant.purposes), g.state)
        for g in register.grants
    ]
    table(out, ("Grant", "From", "To", "Purposes", "State"), grants)
    models = [
        (m.spec.name, m.spec.holder, m.spec.purpose, m.spec.source or "-", m.version, m.state)
        for m in register.models
    ]
    table(out, ("Model", "Held by", "Purpose", "Source", "Version", "State"), models)
    if register.holds:
        table(
            out,
            ("Hold", "Exemption", "Reason"),
            ((h.hold_id, h.exemption, h.reason or "ended") for h in register.holds),
        )
    line(
        out,
        f"\nRaw records held: {register.raw_records_held:,}. In escrow: {register.escrow_held:,}.",
    )
    for each in register.custodians:
        held = f"holds the encoded records of {each.records_held:,}"
        line(out, f"{each.site} is the custodian of {each.subjects:,} subjects, and {held}.")
    emit(as_json, register)


def purge(
    folder: Folder,
    model: ModelName,
    count: Annotated[int, typer.Option(min=1, max=100_000, help="The most subjects to erase.")],
    open_escrow: Annotated[
        bool, typer.Option("--open-escrow", help="Order every member's records to be read again.")
    ] = False,
    examples: Annotated[
        Path | None, typer.Option(help="Records with trusted labels. Default: those held out.")
    ] = None,
    rank_only: Annotated[bool, typer.Option("--rank-only", help="Name them, and erase nobody.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rank a model's subjects by their influence on its mistakes, and erase the worst through escrow."""
    if not open_escrow:
        raise InputError("ranking reads every member's records again; order it with --open-escrow")
    with attached(folder, as_json=as_json) as session:
        trial = TrustedExamples.of(session.client, examples)
        if rank_only:
            subjects = rank_subjects(session.client, model, trial.ranking, count, session.say)
            line(session.out, "\n".join(subjects))
            emit(as_json, {"subjects": subjects})
            return
        outcome = purging.purge(session, model, count, trial)
    emit(as_json, {"subjects": list(outcome.states), **vars(outcome), "recovered": outcome.recovered})
    raise typer.Exit(bool(session.unmet))
