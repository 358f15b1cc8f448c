"""The protocol's words in plain language, for the report and for the subject's page."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from expunge.vocabulary import Basis, Exemption, Ground, Verdict
from expunge_operator.report.history import PENDING, UNPROVEN, Outcome, Status, Use


class Word(NamedTuple):
    """How a word is shown. The sign is there so that colour never speaks alone."""

    tone: str
    sign: str
    label: str
    meaning: str = ""
    """With `{whom}` and `{whose}` for the person, as in `told`."""


OUTCOMES = {
    Outcome.ERASED: Word("good", "✓", "Erased"),
    Outcome.CORRECTED: Word("good", "✓", "Corrected"),
    Outcome.WAITING: Word("wait", "…", "Waiting"),
    Outcome.PUT_OFF: Word("wait", "–", "Refused for now"),
    Outcome.REFUSED: Word("plain", "–", "Refused"),
    Outcome.FAILED: Word("bad", "✕", "Failed"),
}
STATUSES = {
    Status.FORGOTTEN: Word("good", "✓", "Forgotten"),
    Status.PARTLY: Word("plain", "½", "Forgotten for some purposes"),
    Status.RETURNED: Word("move", "↻", "Consented again"),
    Status.ENROLLED: Word("plain", "•", "Still enrolled"),
    Status.WAITING: Word("wait", "…", "Not forgotten yet"),
    Status.PUT_OFF: Word("wait", "–", "Kept for now"),
    Status.FAILED: Word("bad", "✕", "Not forgotten"),
}
USES = {
    Use.IN_USE: Word("move", "•", "In use"),
    Use.ENDING: Word("wait", "…", "Not erased yet"),
    Use.ERASED: Word("good", "✓", "Erased"),
}
VERDICTS = {
    Verdict.VERIFIED: Word(
        "good", "✓", "Verified", "The auditor worked out the change itself, and the model matches."
    ),
    Verdict.RETRAINED: Word(
        "good",
        "✓",
        "Retrained",
        "The model was trained again without {whom}. The auditor checked the new one, and the old one was "
        "destroyed.",
    ),
    Verdict.ATTESTED: Word(
        "good",
        "✓",
        "Attested",
        "The auditor checked the change. It took on trust the noise, or the given input, that the rest of "
        "the model comes from.",
    ),
    Verdict.STEP_APPLIED: Word(
        "wait",
        "≈",
        "Step applied",
        "The auditor checked that the network took one step away from {whose} records. That does not show "
        "how much of them is left.",
    ),
    Verdict.INCONCLUSIVE: Word(
        "wait",
        "≈",
        "Too small to measure",
        "The effect of {whose} records on the answers was below rounding error. The rest of the model's "
        "memory was checked, and matches.",
    ),
    Verdict.RETIRED: Word(
        "plain", "∅", "Model destroyed", "The model was destroyed instead, and no longer answers."
    ),
    Verdict.NOT_IN_MODEL: Word("plain", "–", "Not in this model", "The model does not hold {whom}."),
    Verdict.NOT_COVERED: Word(
        "wait",
        "?",
        "Not covered",
        "Nothing was taken out. The model is built on weights, centres, a start or public records that may "
        "come from {whom}.",
    ),
    Verdict.FAILED: Word("bad", "✕", "Failed", "The evidence does not match, so there is no certificate."),
    PENDING: Word("wait", "…", "Still to do", "The model has not been changed yet."),
    UNPROVEN: Word("bad", "?", "Not proven", "The certificate that spoke for this model does not stand."),
}
# Where a verdict means something else for a correction.
CORRECTIONS = {
    Verdict.RETRAINED: "The model was trained again with {whose} corrected records. The auditor checked the "
    "new one, and the old one was destroyed.",
    Verdict.NOT_IN_MODEL: "The model does not hold {whom}, so it needed no change.",
}
GUARANTEES = {
    "exact": "After an erasure it is the model that training without {whom} would have given.",
    "retrained": "It cannot forget, so each erasure has it trained again without {whom}.",
    "partial": "An erasure is exact for the sums. The given centres or start keep whatever they learnt from "
    "anyone.",
    "private": "An erasure is exact for one part. The other part was learnt with noise, which limits what it "
    "can hold of anyone.",
    "approximate": "An erasure moves it toward where training without {whom} would have put it. A trace "
    "remains, small in a linear model and of unknown size in a network, from which someone who knows all "
    "the other records can sometimes rebuild {whose} own.",
}
GROUNDS = {
    Ground.NO_LONGER_NECESSARY: "the data is no longer needed",
    Ground.CONSENT_WITHDRAWN: "consent was withdrawn",
    Ground.OBJECTION: "{whom} objected",
    Ground.UNLAWFUL: "the processing was unlawful",
    Ground.LEGAL_OBLIGATION: "the law requires it",
    Ground.CHILD: "the data is a child's",
}
BASES = {
    Basis.CONSENT: "{whose} consent",
    Basis.CONTRACT: "a contract",
    Basis.LEGAL_OBLIGATION: "a legal obligation",
    Basis.VITAL_INTERESTS: "someone's vital interests",
    Basis.PUBLIC_TASK: "a public task",
    Basis.LEGITIMATE_INTERESTS: "legitimate interests",
}
EXEMPTIONS = {
    Exemption.EXPRESSION: "freedom of expression and information",
    Exemption.LEGAL_OBLIGATION: "a legal obligation",
    Exemption.PUBLIC_HEALTH: "public health",
    Exemption.ARCHIVING: "archiving, research or statistics",
    Exemption.LEGAL_CLAIMS: "legal claims",
}


def told(whom: str, whose: str) -> dict[str, dict[str, Word | str]]:
    """Every table above by its name in lower case, as it is told of someone: "you" and "your", say."""

    def fill(entry: Word | str) -> Word | str:
        if isinstance(entry, str):
            return entry.format(whom=whom, whose=whose)
        return entry._replace(meaning=entry.meaning.format(whom=whom, whose=whose))

    return {
        name: {str(word): fill(entry) for word, entry in table.items()} for name, table in _TABLES.items()
    }


_TABLES: dict[str, Mapping[Any, Word | str]] = {
    "outcomes": OUTCOMES,
    "statuses": STATUSES,
    "uses": USES,
    "verdicts": VERDICTS,
    "corrections": CORRECTIONS,
    "guarantees": GUARANTEES,
    "grounds": GROUNDS,
    "bases": BASES,
    "exemptions": EXEMPTIONS,
}
