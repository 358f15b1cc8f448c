"""`expunge verify`: checking certificates with no service running."""

import codecs
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import certificates
from expunge.evidence.log_file import LOG, LogFile
from expunge.evidence.standing import CheckedLog, Standing, Validity, moment_of
from expunge.runtime.clock import DAY
from expunge.runtime.keys.identity import read_public_keys
from expunge_cli.options import AsJson, emit
from expunge_operator.output import as_dict, console, line
from expunge_operator.results import explanation

_EXIT_UNCONFIRMED = 3
_OF_CORRECTION = " of a correction, which shows no erasure,"
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": DAY}
_ADVICE = (
    "Get a recent log.txt and auditor.pub from the auditor, or bring a folder's up to date with "
    "`expunge log DIR`. --log names another copy, and --max-age accepts an older one."
)
# How the certificate of a request, given its id, names one subject.
_Tags = Callable[[str], str]


@dataclass(frozen=True)
class _Checked:
    path: Path
    standing: Standing
    certificate: certificates.Checked | None = None


def verify(
    paths: Annotated[list[Path], typer.Argument(metavar="CERTIFICATE...")],
    trust: Annotated[Path, typer.Option(help="The auditor's public key.")],
    kit: Annotated[Path | None, typer.Option(help="Also check that it is about this kit's owner.")] = None,
    schema: Annotated[
        Path | None, typer.Option(help="Also check that it names the schema of this scenario file.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(help=f"A copy of the auditor's log. Default: {LOG} beside the key.")
    ] = None,
    max_age: Annotated[
        str, typer.Option(metavar="AGE", help="How old the log may be, such as 10m, 24h, 30d or any.")
    ] = "24h",
    as_json: AsJson = False,
) -> None:
    """Check certificates offline, and say what they do and do not show.

    Exits with 1 if one is rejected or revoked, and with 3 if no recent, signed log vouches for one.
    """
    keys, owner, seconds = read_public_keys(trust), _tags_of(kit) if kit else None, _seconds(max_age)
    place = log or trust.parent / LOG
    copy = CheckedLog(LogFile.parse(place.read_bytes()) if log or place.exists() else None, keys, str(place))
    digest = _digest_in(schema) if schema else None
    checked = [_check(path, keys, owner, digest, copy, seconds) for path in paths]
    replaced = _replacements(checked)
    out, answers = console(quiet=as_json), [_answer(one, owner_checked=bool(owner)) for one in checked]
    if len(checked) == 1:
        _describe(out, checked[0].standing, answers[0])
        emit(as_json, answers[0])
    else:
        _summarise(out, checked, replaced)
        listed = [
            {"certificate": str(one.path), "replaced_by": replaced.get(one.path)} | answer
            for one, answer in zip(checked, answers, strict=True)
        ]
        emit(as_json, listed)
    outcomes = {one.standing.outcome for one in checked if one.path not in replaced}
    if outcomes & {Validity.REJECTED, Validity.REVOKED}:
        raise typer.Exit(1)
    if Validity.UNCONFIRMED in outcomes:
        line(out, f"\n{_ADVICE}")
        raise typer.Exit(_EXIT_UNCONFIRMED)


def _tags_of(kit: Path) -> _Tags:
    # The clients take as long to load as all the rest, and only two options need them.
    from expunge.client.kits import Kit
    from expunge.evidence.commitments import subject_tag

    return partial(subject_tag, pseudonym=Kit.read(kit).pseudonym)


def _digest_in(schema: Path) -> str:
    from expunge.client.terms import read_schema

    return read_schema(schema).digest


def _seconds(age: str) -> float:
    if age == "any":
        return math.inf
    if not (match := re.fullmatch(r"([0-9]{1,9})([smhd])", age)):
        raise InputError(
            f"--max-age takes a number and a unit, such as 90s, 10m, 24h or 30d, or any; not {age!r}"
        )
    return int(match[1]) * _SECONDS[match[2]]


def _check(
    path: Path,
    keys: Sequence[bytes],
    owner: _Tags | None,
    digest: str | None,
    log: CheckedLog,
    max_age: float,
) -> _Checked:
    with path.open("rb") as file:
        text = file.read(4 * limits.MESSAGE_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        verified = certificates.verify_any(text, keys)
        if owner and verified.subject_tag != owner(verified.predicate.request_id):
            raise ExpungeError(Reason.BAD_PROOF, "it is not about the owner of this kit")
        for finding in verified.predicate.findings:
            if digest and finding.schema.digest != digest:
                named = f"the schema {finding.schema.digest}" if finding.schema.digest else "no schema"
                raise ExpungeError(
                    Reason.BAD_PROOF, f"it names {named} for {finding.model}, and yours is {digest}"
                )
    except ExpungeError as error:
        return _Checked(path, Standing(Validity.REJECTED, error.message))
    return _Checked(path, log.standing(verified, now=time.time(), max_age=max_age), verified)


def _replacements(checked: Sequence[_Checked]) -> dict[Path, str]:
    """For each revoked certificate, a later one of the same request that is not revoked, if one was given."""
    current = {
        one.certificate.subject_tag: (one.certificate.index, one.path)
        for one in checked
        if one.certificate and one.standing.outcome in (Validity.VALID, Validity.UNCONFIRMED)
    }
    replaced = {}
    for one in checked:
        if one.certificate and one.standing.outcome is Validity.REVOKED:
            index, path = current.get(one.certificate.subject_tag, (-1, None))
            if index > one.certificate.index:
                replaced[one.path] = str(path)
    return replaced


def _answer(checked: _Checked, *, owner_checked: bool) -> dict[str, Any]:
    standing, certificate = checked.standing, checked.certificate
    answer: dict[str, Any] = {"valid": standing.outcome is Validity.VALID, "outcome": standing.outcome}
    if standing.reason:
        answer["reason"] = standing.reason
    if certificate and standing.outcome in (Validity.VALID, Validity.UNCONFIRMED):
        answer |= {
            "as_of": None
            if standing.as_of is None
            else datetime.fromtimestamp(standing.as_of, UTC).isoformat(),
            "shown": explanation.shown(certificate, standing, owner_checked=owner_checked),
            "not_shown": explanation.not_shown(certificate, standing, owner_checked=owner_checked),
            "type": _type(certificate),
            _type(certificate): as_dict(certificate.predicate),
        }
    return answer


def _type(certificate: certificates.Checked) -> str:
    return "erasure" if isinstance(certificate, certificates.Verified) else "correction"


def _describe(out: Console, standing: Standing, answer: dict[str, Any]) -> None:
    if standing.outcome is Validity.VALID:
        line(out, f"The certificate{_OF_CORRECTION * ('correction' in answer)} is {_phrase(standing)}.")
    elif standing.outcome is Validity.UNCONFIRMED:
        line(
            out, f"Unconfirmed: the auditor signed it, but may have revoked it since, and {standing.reason}."
        )
    else:
        line(out, f"Rejected: {standing.reason}.")
        return
    for heading, key in (("It shows:", "shown"), ("It does not show:", "not_shown")):
        line(out, "\n".join([f"\n{heading}", *(f"  - {sentence}" for sentence in answer[key])]))


def _summarise(out: Console, checked: Sequence[_Checked], replaced: dict[Path, str]) -> None:
    counts = Counter[str]()
    for one in checked:
        if one.path in replaced:
            line(out, f"{one.path}: revoked, and replaced by {replaced[one.path]}.")
        else:
            line(out, f"{one.path}: {_phrase(one.standing)}{_verdicts(one)}.")
        counts["replaced" if one.path in replaced else one.standing.outcome] += 1
    totals = ", ".join(f"{count:,} {word}" for word, count in counts.most_common())
    line(
        out,
        f"\n{len(checked):,} certificates: {totals}. Give one alone to read what it does and does not show.",
    )


def _phrase(standing: Standing) -> str:
    if standing.outcome is Validity.VALID and standing.as_of is not None:
        return f"valid as of {moment_of(standing.as_of)}"
    return f"{'unconfirmed' if standing.outcome is Validity.UNCONFIRMED else 'rejected'}: {standing.reason}"


def _verdicts(checked: _Checked) -> str:
    if checked.standing.outcome is not Validity.VALID or not (certificate := checked.certificate):
        return ""
    words = Counter(explanation.verdict_today(f, certificate.format) for f in certificate.predicate.findings)
    what = "" if _type(certificate) == "erasure" else "a correction, and no erasure; "
    return f" ({what}models: {', '.join(f'{count} {word}' for word, count in words.items()) or 'none'})"
