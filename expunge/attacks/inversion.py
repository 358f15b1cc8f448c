"""Model inversion (Fredrikson and others, 2015): the picture that a model takes for a class, by queries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from expunge.arrays import GRID, Floats
from expunge.attacks.separation import Estimate, proportion
from expunge.attacks.target import Sample, Scorer, query
from expunge.errors import InputError

NUDGE = 2.0**-4
QUERY_ROWS = 256


@dataclass(frozen=True)
class Recognition:
    """How well inverted pictures resemble their classes."""

    identified: Estimate
    """The share of pictures that were matched to their own class."""
    chance: float
    matches: list[int]
    """The class that each picture was matched to."""


def invert(
    model: Scorer, width: int, labels: Sequence[int], *, steps: int = 1, contrast: float = 0.15
) -> Floats:
    """A picture for each label, by climbing its log-probability from plain grey.

    A slope costs `width` + 1 queries. The first serves every label, and is enough for a linear model.
    The steps together change a pixel by about `contrast`.
    """
    if steps < 1 or not 0 < contrast <= 1:
        raise InputError("inversion needs at least one step, and a contrast above 0 and up to 1")
    grey = np.full(width, 0.5)
    first = _slopes(model, grey)
    if not len(labels) or not all(0 <= label < first.shape[1] for label in labels):
        raise InputError(f"choose labels from 0 to {first.shape[1] - 1}: the model has no other class")
    pictures = np.tile(grey, (len(labels), 1))
    for picture, label in zip(pictures, labels, strict=True):
        for step in range(steps):
            slope = (_slopes(model, picture) if step else first)[:, label]
            moved = picture + contrast / steps * np.sqrt(width) * _unit(slope)
            picture[:] = np.rint(np.clip(moved, 0, 1) / GRID) * GRID
    return pictures


def recognise(pictures: Floats, labels: Sequence[int], gallery: Sample) -> Recognition:
    """Match each picture to the nearest class mean in the gallery, with brightness and contrast levelled."""
    if pictures.shape != (len(labels), gallery.features.shape[1]) or not len(labels):
        raise InputError("recognition needs a label for each picture, and pictures of the gallery's size")
    classes = np.unique(gallery.labels)
    means = np.stack([gallery.features[gallery.labels == label].mean(axis=0) for label in classes])
    shown, known = (_unit(p - p.mean(axis=1, keepdims=True)) for p in (pictures, means))
    matches = classes[(shown @ known.T).argmax(axis=1)]
    return Recognition(
        proportion(int((matches == labels).sum()), len(labels)), 1 / len(classes), matches.tolist()
    )


def _slopes(model: Scorer, picture: Floats) -> Floats:
    """How each class's log-probability changes with each pixel. Every query stays within [0, 1]."""
    nudges, base, parts = np.where(picture > 0.5, -NUDGE, NUDGE), query(model, picture[None]), []
    for start in range(0, len(picture), QUERY_ROWS):
        nudged = picture + nudges * np.eye(min(QUERY_ROWS, len(picture) - start), len(picture), start)
        parts.append(log_softmax(query(model, nudged), axis=1) - log_softmax(base, axis=1))
    return np.asarray(np.vstack(parts) / nudges[:, None])


def _unit(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths, lengths, 1))
