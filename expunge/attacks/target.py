"""What an attack is given: records, a model to query, and a way to train models like it.

Features are encoded records in [0, 1], without the constant. A label is the position of its score column.
A model whose layout has an expansion makes its own φ from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expunge.arrays import UNIT, Arrays, Encoded, Floats
from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import Kind, Rows, State
from expunge.models.offsets import all_offsets
from expunge.models.releases import Noisy
from expunge.models.training import fit
from expunge.noise import Seeded

Positions = NDArray[np.intp]
Scorer = Callable[[Floats], Floats]
Train = Callable[[Floats, Positions], Scorer]
"""The model must have every class's column, even if a class is missing from its training records."""
Loss = Callable[[Floats, Floats], Floats]
"""From scores and one-hot targets to a loss a row, as `Kind.loss`."""


@dataclass(frozen=True)
class Sample:
    """Labelled records. Without `subjects`, each row is a subject."""

    features: Floats
    labels: Positions
    subjects: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        if self.features.ndim != 2 or not self.features.size or not np.isfinite(self.features).all():
            raise InputError("an attack needs a table of one or more records of finite numbers")
        if self.labels.dtype.kind not in "iu" or (self.labels < 0).any():
            raise InputError("an attack takes each label as the position of its score column")
        if any(c is not None and c.shape != (len(self),) for c in (self.labels, self.subjects)):
            raise InputError("an attack needs one label and one subject a record")

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Sample":
        subjects = None if self.subjects is None else self.subjects[rows]
        return Sample(self.features[rows], self.labels[rows], subjects)

    @property
    def encoded(self) -> Encoded:
        """The features in grid steps."""
        return np.rint(self.features * UNIT).astype(np.int16)

    def expanded(self, layout: Layout) -> "Sample":
        """With the features that a model of this layout sees, but for the constant."""
        return replace(self, features=design_of(self.features, layout)[:, :-1])

    def owners(self) -> Positions:
        """A number a row, from 0, equal for one subject's rows."""
        if self.subjects is None:
            return np.arange(len(self))
        return np.unique(self.subjects, return_inverse=True)[1]

    def targets(self, classes: int) -> Floats:
        if self.labels.max() >= classes:
            raise InputError(f"a label is {self.labels.max()}, but the model has {classes} score columns")
        return np.eye(classes)[self.labels]

    def losses(self, model: Scorer, loss: Loss) -> Floats:
        scores = query(model, self.features)
        return loss(scores, self.targets(scores.shape[1]))


def query(model: Scorer, features: Floats) -> Floats:
    """The model's scores. Raises `InputError` unless each record gets a finite row."""
    scores = np.asarray(model(features), dtype=np.float64)
    if scores.ndim != 2 or len(scores) != len(features) or not np.isfinite(scores).all():
        raise InputError("a model must answer with a row of finite scores for each record")
    return scores


def with_constant(features: Floats) -> Floats:
    return np.hstack([features, np.ones((len(features), 1))])


def design_of(features: Floats, layout: Layout | None) -> Floats:
    """The φ of these records in a model of this layout. With none, they are taken as they are."""
    if not (layout and layout.expansion):
        return with_constant(features)
    return layout.design(np.rint(features * UNIT).astype(np.int16))


def fresh_draws(kind: Kind, state: State, rng: np.random.Generator) -> Floats:
    """Draws for one release of a model that is trained for comparison. There are none if it has no noise."""
    if not (isinstance(kind, Noisy) and kind.noise):
        return np.zeros(0)
    return kind.draw_size(state, None) * rng.standard_normal(kind.draw_count(state))


def model_of(
    kind: Kind,
    state: State,
    classes: Sequence[str],
    draws: Floats | None = None,
    *,
    layout: Layout | None = None,
) -> Scorer:
    """A trained state with a column for each of `classes`. One that it lacks gets each row's lowest score.

    With `draws`, it is that release of the state. A model that expands its records needs its `layout`.
    """
    if isinstance(kind, Noisy) and draws is not None and draws.size:
        weights = kind.release(state, draws)
    else:
        weights = kind.weights(state)
    frozen = kind.frozen(state)
    columns = [state.classes.index(name) if name in state.classes else -1 for name in classes]

    def model(features: Floats) -> Floats:
        scores = kind.scores(frozen, weights, design_of(features, layout))
        return np.column_stack([scores, scores.min(axis=1)])[:, columns]

    return model


def trainer(
    kind: Kind,
    classes: Sequence[str],
    given: Arrays | None = None,
    text: NDArray[np.bool_] | None = None,
    *,
    layout: Layout | None = None,
) -> Train:
    """A function that trains this kind on features and labels, for shadow models.

    They have its release's noise. Given `text`, which marks the words in φ, they have its offsets too.
    """
    rng, source = np.random.default_rng(0), Seeded(0)

    def train(features: Floats, labels: Positions) -> Scorer:
        rows = Rows(design_of(features, layout), np.array(classes, dtype=np.str_)[labels])
        own = kind.classes_of(rows.labels.tolist())
        offsets = (
            {}
            if text is None
            else all_offsets(
                kind,
                layout or Layout((Block(Shape.DENSE, features.shape[1]),)),
                text,
                own,
                source,
                len(labels),
            )
        )
        state = fit(kind, rows, (given or {}) | offsets)
        return model_of(kind, state, classes, fresh_draws(kind, state, rng), layout=layout)

    return train
