"""Attacks that measure what a model gives away about the people it was trained on."""

from expunge.attacks.attributes import AttributeLeak, infer_attribute
from expunge.attacks.decoding import as_decoded
from expunge.attacks.differencing import Differencing
from expunge.attacks.extraction import weights_of
from expunge.attacks.guesses import Beliefs, Guessing, Recovered
from expunge.attacks.identification import Identification, Observed, Picks
from expunge.attacks.inversion import Recognition, invert, recognise
from expunge.attacks.membership import likelihood_ratio, loss_threshold, shadow_models, single_shadow
from expunge.attacks.reconstruction import Likeness, from_leftover, from_versions, likeness
from expunge.attacks.separation import Estimate, Exposure, Separation, auc_excess, excess, separation
from expunge.attacks.stored import Recovery, read_stored, recovery
from expunge.attacks.target import Loss, Sample, Scorer, Train, model_of, trainer

__all__ = [
    "AttributeLeak",
    "Beliefs",
    "Differencing",
    "Estimate",
    "Exposure",
    "Guessing",
    "Identification",
    "Likeness",
    "Loss",
    "Observed",
    "Picks",
    "Recognition",
    "Recovered",
    "Recovery",
    "Sample",
    "Scorer",
    "Separation",
    "Train",
    "as_decoded",
    "auc_excess",
    "excess",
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
    "weights_of",
]
