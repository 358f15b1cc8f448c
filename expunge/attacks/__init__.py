"""Published attacks that measure what a model gives away about the people it was trained on."""

from expunge.attacks.attributes import AttributeLeak, infer_attribute
from expunge.attacks.inversion import Recognition, invert, recognise
from expunge.attacks.membership import likelihood_ratio, loss_threshold, shadow_models, single_shadow
from expunge.attacks.reconstruction import Likeness, from_leftover, from_versions, likeness
from expunge.attacks.separation import Estimate, Exposure, Separation, separation
from expunge.attacks.stored import Recovery, read_stored, recovery
from expunge.attacks.target import Loss, Sample, Scorer, Train, model_of, trainer

__all__ = [
    "AttributeLeak",
    "Estimate",
    "Exposure",
    "Likeness",
    "Loss",
    "Recognition",
    "Recovery",
    "Sample",
    "Scorer",
    "Separation",
    "Train",
    "from_leftover",
    "from_versions",
    "infer_attribute",
    "invert",
    "likelihood_ratio",
    "likeness",
    "loss_threshold",
    "model_of",
    "read_stored",
    "recognise",
    "recovery",
    "separation",
    "shadow_models",
    "single_shadow",
    "trainer",
]
