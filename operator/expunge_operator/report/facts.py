"""All that any report shows, as JSON for the page's scripts. A simulation adds to it."""

from expunge import v1 as pb
from expunge.runtime.clock import day_of
from expunge.vocabulary import ModelState
from expunge_auditor.judgement import TOLERANCE
from expunge_operator.report import words
from expunge_operator.report.answer import answer
from expunge_operator.report.history import History, Request
from expunge_operator.report.reading import Overview
from expunge_operator.report.register import HEADER, article_of, csv_line
from expunge_operator.results import Json


def facts_of(overview: Overview, *, title: str, result: Json) -> Json:
    """`result` is a folder's last result.json, or nothing. It gives what only the operator has measured."""
    register = overview.register
    measured = {model["name"]: model for model in result.get("models", ())}
    records = {each.site: each.records_held for each in register.custodians}
    records[register.controller] = register.raw_records_held
    return {
        "format": 2,
        "title": title,
        "date": day_of(register.now.seconds),
        "answer": answer(overview),
        "alarm": register.log_alarm or result.get("log_alarm"),
        "troubles": [{"party": each.party, "text": each.text} for each in register.troubles if each.blocking],
        "tolerance": TOLERANCE,
        "words": words.told("the person", "the person's"),
        "parties": [{"name": party.name, "role": party.role} for party in overview.directory.parties],
        "grants": [_grant(record) for record in register.grants],
        "models": [
            measured.get(model.spec.name, {}) | _model(model)
            for model in register.models
            if not model.spec.replaces
        ],
        "people": [_person(person) for person in overview.people],
        "csv_header": HEADER,
        "evidence": vars(overview.evidence),
        "custodians": [each.site for each in register.custodians],
        "records_held": [[party, count] for party, count in records.items() if count],
        "escrow_held": register.escrow_held,
        "could_read": result.get("custody", {}).get("could_read", []),
    }


def _grant(record: pb.GrantRecord) -> Json:
    grant = record.grant
    return {
        **{key: getattr(grant, key) for key in ("issuer", "holder", "depth")},
        "grant": grant.grant_id,
        "purposes": list(grant.purposes),
        "expires": day_of(grant.expires.seconds) if grant.HasField("expires") else None,
        "state": record.state,
    }


def _model(model: pb.Model) -> Json:
    spec = model.spec
    return {
        **{key: getattr(spec, key) for key in ("name", "kind", "audit", "purpose", "relation", "generation")},
        **{
            key: getattr(model, key)
            for key in ("guarantee", "state", "failure", "version", "subjects", "retraining")
        },
        "reason": model.reason if model.state == ModelState.RETIRED else "",
        "processor": spec.holder,
        "source": spec.source or None,
        "sites": list(spec.sites),
    }


def _person(person: History) -> Json:
    return {
        **{key: getattr(person, key) for key in ("subject", "status", "restricted", "expiry", "escrow")},
        **{key: list(map(vars, getattr(person, key))) for key in ("purposes", "models", "holds")},
        "pseudonym": person.pseudonyms[0],
        "records_at": person.records_at,
        "requests": [_request(person, request) for request in person.requests],
        "csv": None if person.requests else csv_line(person, None),
    }


def _request(person: History, request: Request) -> Json:
    """What is empty is left out of each finding and certificate, since a page may have many thousands."""
    certificate = request.certificate
    return vars(request) | {
        "article": article_of(request),
        "findings": [_filled(vars(found)) for found in request.findings],
        "certificate": certificate and _filled(vars(certificate) | {"stands": certificate.stands}),
        "csv": csv_line(person, request),
    }


def _filled(values: Json) -> Json:
    return {key: value for key, value in values.items() if value not in (None, "", [])}
