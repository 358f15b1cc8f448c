"""Writing down where things stand: result.json, the certificates and a copy of the log."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from expunge.aggregation.exposure import is_masked
from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.log_file import LOG, LogFile
from expunge.evidence.signing import payload_type, peek
from expunge.models.capabilities import Drifts, privacy_of
from expunge.protocol import wire
from expunge.runtime.clock import day_of
from expunge.runtime.storage.files import replace_file
from expunge.v1 import Finding, Seal
from expunge.v1 import controller_pb2 as pb
from expunge.vocabulary import RequestState
from expunge_operator.client import FolderClient
from expunge_operator.folder import spares
from expunge_operator.folder.damage import remove_leftovers
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.locks import Lock
from expunge_operator.results import Json, read_result
from expunge_operator.results.custody import custody_of
from expunge_operator.results.log_copy import copy_log
from expunge_operator.results.measuring import Measuring

_ONLY_OF_ERASURES = ("bad_records", "unsupplied", "ground", "purposes", "retained")


def damage_in(folder: OperatorFolder) -> list[Json]:
    """The damaged files that this command has come across, with paths relative to the folder."""
    return [
        {"path": path.relative_to(folder.path).as_posix(), "text": text}
        for path, text in sorted(folder.damage.items())
    ]


class Results:
    def __init__(self, client: FolderClient) -> None:
        self._client, self._folder = client, client.folder
        self.measuring = Measuring(client)

    def write(self, unmet: list[str] | None = None, *, inspect: bool = False) -> Json:
        """Bring the folder's files up to date with what the services say.

        With `inspect`, certificates are verified, and the files that are about to be replaced are checked.
        """
        folder = self._folder
        with Lock(folder.path / "certificates", folder.path).held(folder.subjects.wait_seconds):
            if unmet is not None:
                folder.write_note("unmet", unmet)
            if inspect:
                self._inspect()
            remove_leftovers(folder)
            result = self._gather()
            replace_file(folder.path / "result.json", json.dumps(result, indent=2, ensure_ascii=False) + "\n")
            self._write_report(result)
        return result

    def with_ids(self, result: Json, *, read: bool = False) -> Json:
        """For showing. A folder without kits writes pseudonyms, and this puts in the ids that it can."""
        lists = {key: result[key] for key in ("requests", "corrections")}
        ids = self._client.ids_of([each["subject"] for own in lists.values() for each in own], read=read)
        named = {
            key: [each | {"subject": ids.get(each["subject"], each["subject"])} for each in own]
            for key, own in lists.items()
        }
        return result | named if self._folder.hashed else result

    def live_view(self) -> str | None:
        """The address at which the report is served, if it is."""
        return None

    def _write_report(self, result: Json) -> None:
        """`ReportedResults` writes the report here, while the folder's results are still locked."""

    def _inspect(self) -> None:
        folder, keys = self._folder, self._folder.directory.auditor.signing_keys
        last, log = read_result(folder.path), folder.path / LOG
        if not last and ((folder.path / "result.json").exists() or log.exists()):
            folder.damage[folder.path / "result.json"] = spares.MADE_AGAIN
        # A result without this key was written beside a log that had no checkpoint.
        if "damage" in last and not spares.usable(
            log, lambda _: LogFile.parse(log.read_bytes()).verify(keys)
        ):
            folder.damage[log] = "was damaged or missing, and is copied again whenever the auditor answers"
        for request in (
            request
            for request in (*last.get("requests", ()), *last.get("corrections", ()))
            if request["certificate"]
        ):
            path = folder.path / request["certificate"]
            if not spares.usable(path, lambda path: certificates.verify_any(path.read_bytes(), keys)):
                self._fetch_again(request["id"], path)

    def _fetch_again(self, request_id: str, path: Path) -> None:
        """The controller may have no other certificate, or none, and then the file is left as it is."""
        with suppress(ExpungeError):
            text = self._client.request(request_id).certificate + "\n"
            if text.strip() and not (path.exists() and path.read_bytes() == text.encode()):
                replace_file(path, text)
                self._folder.damage[path] = spares.MADE_AGAIN

    def _gather(self) -> Json:
        folder, client, written = self._folder, self._client, time.time()
        pids = folder.read_note("pids", {})
        register = client.register()
        log, requests, corrections = copy_log(client), client.requests(), client.corrections()
        with folder.subjects.locked():
            subjects = {each.pseudonym: each.subject for each in folder.subjects.enrolled.everyone()}
        with suppress(ExpungeError):
            client.discard_erased(requests)
        fits = _fits(register.models)
        figures = self.measuring.figures([model.spec for model in register.models], requests)
        return {
            "format": 1,
            "title": folder.scenario.title,
            "date": day_of(register.now.seconds),
            "written": written,
            "parties": [
                {"name": e.name, "role": e.role, "pid": client.parties.pid(e.name) or pids.get(e.name, 0)}
                for e in folder.directory.parties
            ],
            "models": [self._model(m, figures[m.spec.name], fits[m.spec.name]) for m in register.models],
            "requests": [
                self._request(r, subjects.get(r.pseudonym, r.pseudonym), log.revocations) for r in requests
            ],
            "corrections": [
                self._correction(r, subjects.get(r.pseudonym, r.pseudonym), log.revocations)
                for r in corrections
            ],
            "attacks": folder.read_note("attacks", []),
            "raw_records_held": register.raw_records_held,
            "custody": custody_of(folder, register),
            "log_alarm": register.log_alarm or log.alarm or None,
            "unmet_expectations": folder.read_note("unmet", []),
            "troubles": [
                {
                    "party": t.party,
                    "text": t.text,
                    "blocking": t.blocking,
                    "noticed": day_of(t.noticed.seconds),
                }
                for t in register.troubles
            ],
            "damage": damage_in(folder),
        }

    def _model(self, model: pb.Model, figures: Json, fits: int) -> Json:
        spec, kind = model.spec, wire.described_kind(model.spec)
        spent = (privacy := privacy_of(kind)) and {
            "epsilon": spec.earlier_epsilon + fits * privacy[0],
            "delta": spec.earlier_delta + fits * privacy[1],
        }
        return {
            "name": spec.name,
            "kind": spec.kind,
            "guarantee": model.guarantee,
            **figures,
            "metric": kind.metric,
            "masked": is_masked(spec) and spec.masked if spec.sites else None,
            "exposure": model.exposure or None,
            "audit": spec.audit,
            "purpose": spec.purpose,
            "processor": spec.holder,
            "sites": list(spec.sites),
            "relation": spec.relation,
            "source": spec.source or None,
            "state": model.state,
            "reason": model.reason or None,
            "failure": model.failure or None,
            "version": model.version,
            "retrainings": spec.generation,
            "subjects": model.subjects,
            "drift": model.drift if model.HasField("drift") else None,
            "drift_budget": kind.drift_budget if isinstance(kind, Drifts) else None,
            "privacy": spent,
        }

    def _request(self, request: pb.Request, subject: str, revoked: set[str]) -> Json:
        if request.complete:
            with suppress(ExpungeError):
                self._client.kits.strip(subject, request)
        return {
            "subject": subject,
            "state": request.state,
            "certificate": self._certificate(request, revoked),
            "verdicts": [_verdict(finding) for finding in request.findings],
            "id": request.request_id,
            "reason": request.reason or None,
            "bad_records": request.bad_records or None,
            "unsupplied": request.unsupplied or None,
            "ground": request.ground,
            "started_by": request.started_by,
            "purposes": list(request.purposes),
            "retained": {kept.purpose: list(kept.bases) for kept in request.retained},
            "received": day_of(request.received.seconds),
            "due": day_of(request.due.seconds),
            "overdue": request.overdue,
        }

    def _correction(self, request: pb.Request, subject: str, revoked: set[str]) -> Json:
        with suppress(ExpungeError):
            self._client.follow_corrections(subject)
        described = self._request(request, subject, revoked)
        return {key: value for key, value in described.items() if key not in _ONLY_OF_ERASURES}

    def _certificate(self, request: pb.Request, revoked: set[str]) -> str | None:
        name = f"certificates/{request.request_id}.json"
        path = self._folder.path / name
        withheld = path.with_suffix(".withheld")
        if request.state == RequestState.ERASED and withheld.exists():
            withheld.replace(path)
        if path.exists() and not spares.usable(path, _digest):
            self._fetch_again(request.request_id, path)
        if revoked and spares.usable(path, _digest):
            digest = _digest(path)
            if certificates.log_entry("revocation", digest) in revoked:
                path.rename(path.with_suffix(f".revoked-{digest[:8]}.json"))
        if request.state not in (RequestState.ERASED, RequestState.RECTIFIED):
            # It would verify, though the person is still in the models under another pseudonym.
            if request.pseudonym in self._folder.subjects.enrolled.copies and path.exists():
                path.replace(withheld)
            return None
        if not path.exists():
            if not (text := self._client.request(request.request_id).certificate):
                return None
            replace_file(path, text + "\n")
        return name


def _fits(models: Iterable[pb.Model]) -> dict[str, int]:
    """How many fits each model's seal counts, or its source's. Each spends a private model's ε and δ."""
    fits: dict[str, int] = {}
    for model in models:
        if model.spec.source:
            fits[model.spec.name] = fits[model.spec.source]
        else:
            seals = (peek(each, Seal) for each in model.statements if each.payload_type == payload_type(Seal))
            fits[model.spec.name] = max([1, *(seal.fits for seal in seals)])
    return fits


def _digest(path: Path) -> str:
    return certificates.digest_of(certificates.CertificateFile.model_validate_json(path.read_bytes()))


def _verdict(finding: Finding) -> Json:
    return {
        "model": finding.model,
        "processor": finding.processor,
        "audit": finding.audit,
        "verdict": finding.verdict,
        "relative_error": finding.relative_error if finding.HasField("relative_error") else None,
        "answerable": finding.answerable or None,
        "reason": finding.reason or None,
    }
