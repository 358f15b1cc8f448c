"""What a certificate does and does not show, in plain words."""

from expunge.evidence.certificates import Checked, Predicate, Uncovered
from expunge.evidence.grants import path_of
from expunge.evidence.standing import Standing, moment_of
from expunge.models.imports import is_import_path
from expunge.runtime.clock import day_of
from expunge.v1 import Erasure, Finding
from expunge.vocabulary import AUDITED, Ground, Relation, Verdict, article
from expunge_operator.results.summary import CORRECTION_MEANINGS, MEANINGS

# Format 1 recorded a model's kind, and not what its seal took on trust. These lists are part of that format.
_FORMAT_1_TRUSTED_WEIGHTS = ("network",)
_FORMAT_1_GIVEN_START = ("k-means", "newton-logistic")
_FORMAT_1_UNKNOWN_SOURCE = ("network", "pate")

_UNCOVERED: dict[str, str] = {
    Uncovered.EARLIER_ANSWERS: "That the {what} was not seen: {} is served without noise. Whoever kept its "
    "earlier answers, and knows the subject's records, may be able to tell that they have left.",
    Uncovered.CODE_AND_SETTINGS: "That the code and settings of {} owe nothing to the subject. Retraining "
    "repeats no tuning or pre-training that was done elsewhere.",
    Uncovered.STORED_ROWS: "That {} holds no records. It was allowed to keep its members' as they are, so "
    "its holder, the auditor and any replica may have read the subject's until the {what}.",
}


def shown(certificate: Checked, standing: Standing, *, owner_checked: bool) -> list[str]:
    """One sentence for each thing that was checked."""
    said = certificate.predicate
    meanings = MEANINGS if isinstance(said, Erasure) else CORRECTION_MEANINGS
    sentences = [
        f"The {said.started_by} asked on {day_of(said.received.seconds)} for {_asked_for(said)}.",
        f"The trusted auditor signed this on {day_of(said.certified.seconds)}, "
        f"as entry {certificate.index + 1:,} of the {certificate.checkpoint.size:,} then in its log.",
        *(
            _sentence(finding, verdict_today(finding, certificate.format), meanings)
            for finding in said.findings
        ),
    ]
    sentences += schemas_named(said)
    if not said.findings:
        sentences.append("The auditor knew of no model for these purposes.")
    if owner_checked:
        sentences.append("It is about the owner of the kit.")
    if standing.as_of is not None:
        sentences.append(f"As of {moment_of(standing.as_of)}, the auditor had not revoked it.")
    return sentences


def not_shown(certificate: Checked, standing: Standing, *, owner_checked: bool) -> list[str]:
    """One sentence for each thing that a reader might wrongly take from the certificate."""
    said = certificate.predicate
    what = "erasure" if isinstance(said, Erasure) else "correction"
    held = [finding for finding in said.findings if finding.verdict in AUDITED]
    unnamed = [finding.model for finding in said.findings if not finding.HasField("schema")]
    applies = {
        "That the corrected records are true. The auditor knows only who asked for them.": what
        == "correction",
        "All the ε that was spent: under local privacy, each correction costs it again.": what == "correction"
        and any(finding.HasField("epsilon") for finding in held),
        "That no party kept a copy. Each signed that it destroyed its own, which no audit can prove.": True,
        "Anything about a model that the controller never declared to the auditor.": True,
        "That nothing is left in an approximate model: drift is an estimate, never a bound.": any(
            finding.guarantee == "approximate" and finding.verdict != Verdict.RETRAINED for finding in held
        ),
        "That customers get the same answers as the auditor. Each customer's own check shows that, "
        "and a false answer that they dispute revokes this certificate.": any(not f.uncovered for f in held),
        "That customers get the same answers from a retrained model as the auditor. Its holder signs each, "
        "and a false one that they dispute, with its records, revokes this certificate.": any(
            finding.uncovered for finding in held
        ),
        "That the auditor saw a retraining's records. It compared the model with what the controller or the "
        "sites got by repeating the training, and they are trusted for that.": any(
            finding.verdict == Verdict.RETRAINED for finding in held
        ),
        "That noise was added as ε requires: it is attested, and relative to the schema and classes.": any(
            finding.HasField("epsilon") for finding in held
        ),
        "That a network's weights had converged, or that one step removed the subject's effect on them.": any(
            finding.guarantee == "approximate" and finding.attested for finding in held
        ),
        "That nothing of the subject is left in given centres or a given start.": any(
            finding.guarantee == "partial" for finding in held
        ),
        "Whether a model was built on given centres or a given start, which format 1 did not record.": (
            certificate.format == 1
            and any(finding.kind in _FORMAT_1_GIVEN_START for finding in said.findings)
        ),
        f"That a drafted schema holds nothing of the subject. No {what} changes a schema.": any(
            finding.schema.drafted_from_subjects for finding in said.findings
        ),
        f"Which schema the guarantee is relative to: none is named for {', '.join(unnamed)}.": bool(unnamed),
        "That it has not been revoked since that date.": standing.as_of is not None,
        "That it has not been revoked. That takes a recent, signed copy of the log.": standing.as_of is None,
        f"Whose {what} this is. The subject can check with --kit.": not owner_checked,
        "That a model is anonymous, or the law was met. This is technical evidence, not legal advice.": True,
    }
    return [
        *["Any erasure. The subject stays in the models, with their corrected records."]
        * (what == "correction"),
        *(
            f"Any erasure for {kept.purpose}, which goes on under {' and '.join(kept.bases)}."
            for kept in (said.retained if isinstance(said, Erasure) else ())
        ),
        *(
            f"That the subject is out of {finding.model}, whose given input may have learnt from them."
            for finding in said.findings
            if verdict_today(finding, certificate.format) == Verdict.NOT_COVERED
        ),
        *(
            f"That the {what} was not seen: {finding.model} is served without noise, so its answers from "
            "before and after can give the subject's records away."
            for finding in held
            if not (finding.noise or finding.uncovered)
            and (finding.HasField("noise") or _predates_noise(finding, certificate.format))
        ),
        *(
            _UNCOVERED[word].format(f.model, what=what)
            for f in held
            for word in f.uncovered
            if word in _UNCOVERED
        ),
        *(sentence for sentence, wanted in applies.items() if wanted),
    ]


def schemas_named(said: Predicate) -> list[str]:
    """A sentence for each schema that the findings name."""
    models: dict[tuple[str, bool], list[str]] = {}
    for finding in said.findings:
        if finding.HasField("schema"):
            models.setdefault((finding.schema.digest, finding.schema.drafted_from_subjects), []).append(
                finding.model
            )
    return [
        f"What it says of {', '.join(names)} is relative to the schema {digest}, which was "
        f"{'drafted' if drafted else 'not drafted'} from the subjects' records."
        for (digest, drafted), names in models.items()
    ]


def verdict_today(finding: Finding, certificate_format: int) -> str:
    """The word that the same audit earns now. Format 1 had fewer, and some of them claimed too much."""
    if certificate_format > 1:
        return finding.verdict
    if finding.verdict == Verdict.VERIFIED and finding.kind in _FORMAT_1_TRUSTED_WEIGHTS:
        return Verdict.STEP_APPLIED
    if finding.verdict == Verdict.VERIFIED and (finding.attested or finding.guarantee == "private"):
        return Verdict.ATTESTED
    # Format 1 does not say whether a network's weights were adopted, or whose PATE's public records were.
    if finding.verdict == Verdict.NOT_IN_MODEL and finding.kind in _FORMAT_1_UNKNOWN_SOURCE:
        return Verdict.NOT_COVERED
    return finding.verdict


def _asked_for(said: Predicate) -> str:
    if not isinstance(said, Erasure):
        return "a correction of the subject's records (Art. 16)"
    scope = ", ".join(said.purposes) or ("every other purpose" if said.retained else "every purpose")
    return f"erasure from {scope} ({said.ground}, {article(Ground(said.ground))})"


def _predates_noise(finding: Finding, certificate_format: int) -> bool:
    """Before format 3, every model was served exactly. Few private ones changed with an erasure."""
    return certificate_format < 3 and finding.guarantee != "private"


def _sentence(finding: Finding, verdict: str, meanings: dict[str, str]) -> str:
    what = finding.kind if finding.relation == Relation.TRAINED else f"{finding.relation} of {finding.source}"
    word = verdict if verdict == finding.verdict else f'{verdict} (format 1 wrote "{finding.verdict}")'
    named = finding.model + f" ({what})" * (not is_import_path(what) or what != finding.model)
    text = f"{named} at {finding.processor}, {word}: {meanings[verdict]}."
    if verdict in AUDITED:
        figures = [f"audit {finding.audit.upper()}"]
        figures += [f"error {finding.relative_error:g} of the step"] * finding.HasField("relative_error")
        figures += [f"drift {finding.drift:g}"] * finding.HasField("drift")
        figures += [f"noise {finding.noise:g}"] * finding.HasField("noise")
        figures += [f"ε = {finding.epsilon:g}, δ = {finding.delta:g}"] * finding.HasField("epsilon")
        # Under these two verdicts the auditor has not checked all that the guarantee says.
        label = "Claimed guarantee" if verdict in (Verdict.ATTESTED, Verdict.STEP_APPLIED) else "Guarantee"
        meaning = f": {meanings[finding.guarantee]}" * (finding.guarantee != verdict)
        text += f"\n      {label} {finding.guarantee}{meaning} ({', '.join(figures)})."
    return text + "".join(
        f"\n      Granted: controller > {' > '.join(path_of(chain))}." for chain in finding.chains
    )
