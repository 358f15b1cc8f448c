"""What must be true, besides the noise, for a model's ε to hold. No I/O."""

from expunge.errors import InputError, Reason
from expunge.models.capabilities import LearnsFromReports, LearnsWithNoise, SpendsPrivacy
from expunge.models.kind import Kind
from expunge.privacy.reports import SILENT, Columns
from expunge.protocol import wire
from expunge.v1 import Enrollee
from expunge_controller.config import ControllerConfig

_WHERE = (
    "under a scenario's [schema] or, for a controller that is already set up, in its party.toml (once its "
    "schema has been changed, in the file for `expunge retrain --schema`)"
)
FIXED_SCHEMA = (
    "under local privacy the schema cannot change: each subject's device has sent one report under the old "
    "one, and a second report would spend their privacy again"
)


def public_classes(config: ControllerConfig, kind: Kind) -> tuple[str, ...]:
    """The classes to declare for a new model: none, unless it learns from the labels with noise."""
    reads_labels = isinstance(kind, LearnsWithNoise) and not kind.classes_of(())
    return kind.classes_of(config.classes or ()) if reads_labels else ()


def check_kind(config: ControllerConfig, kind: Kind) -> None:
    """Refuse a model whose ε would be untrue under these settings, or that cannot learn from reports."""
    local = kind.privacy[0] if isinstance(kind, LearnsFromReports) else None
    if config.local_epsilon not in (None, local):
        raise InputError(
            f"the subjects send only reports, randomised with ε = {config.local_epsilon:g}, "
            "so every trained model must be a local-tree with that epsilon"
        )
    if local and config.local_epsilon is None:
        raise InputError(
            f"a {kind.name} model must be in the scenario, as devices randomise at enrolment: "
            "the controller's settings have no local_epsilon"
        )
    if isinstance(kind, SpendsPrivacy) and config.drafted_from_subjects:
        raise InputError(
            f"the schema is drafted from the subjects' own records, which the ε of a {kind.name} model "
            "would not cover. Hold some out, and it is drafted from those; or check it against public "
            f"knowledge, and set drafted_from_subjects = false {_WHERE}"
        )
    if isinstance(kind, SpendsPrivacy) and not (config.classes if local else kind.classes_of(())):
        raise InputError(
            f"a {kind.name} model needs a public list of classes, since one read from the records would "
            "show that a class's only member is there. Hold some subjects out, and it is drafted from "
            f'those; or set classes = ["...", "..."] {_WHERE}'
        )


def check_enrollee(config: ControllerConfig, enrollee: Enrollee) -> None:
    """Under local privacy, refuse whatever would tell the controller more than one randomised report."""
    if config.local_epsilon is None:
        return
    if enrollee.site:
        message = "a report may not name a site, since the choice of site could give its true values away"
        raise InputError(message, Reason.NOT_ALLOWED)
    records, layout = enrollee.opening.records, config.layout
    answered = Columns.of(layout).read(wire.unpack_encoded(records.steps, layout)) != SILENT
    if len(answered) != 1 or answered.sum() != 1 or not set(records.labels) <= set(config.classes or ()):
        message = "this controller takes one randomised report a subject, of one column and a declared class"
        raise InputError(message, Reason.NOT_ALLOWED)
