"""Guessing a record from beliefs about each of its values, and scoring the guess against the record."""

from dataclasses import dataclass

import numpy as np

from expunge.arrays import Floats
from expunge.attacks.target import Positions, Sample
from expunge.features.blocks import placed
from expunge.features.layout import Block, Layout, Shape

# A number is guessed right if it is within this share of its column's range.
CLOSE = 0.05
# About how many values of a number are told apart.
STEPS = 128


@dataclass(frozen=True)
class Attribute:
    """A column of categories or numbers, and the values that an attacker considers for it."""

    features: slice
    options: Floats
    """The features of each value, a row a value."""
    right: Floats
    """For a guess (the row) and a true value (the column): 0 if the guess is wrong, and else about 1."""

    @classmethod
    def of(cls, block: Block, start: int) -> "Attribute":
        """A number's last value is the missing one."""
        features = slice(start, start + block.size)
        if block.shape is Shape.CHOICE:
            return cls(features, np.eye(block.size), np.eye(block.size))
        bins = block.size - 2
        along = np.append(np.linspace(0, 1, bins * -(-STEPS // bins) + 1), (bins + 1) / bins)
        options = np.clip(1 - np.abs(along[:, None] * bins - np.arange(block.size)), 0, 1)
        along[-1] = 2
        apart = np.abs(along[:, None] - along)
        # Of several guesses that are all right, the closest is slightly preferred.
        return cls(features, options, (apart <= CLOSE) * (1 - apart))

    def values(self, records: Floats) -> Positions:
        """The option nearest to each record's value."""
        fits = 2 * records[:, self.features] @ self.options.T - np.square(self.options).sum(axis=1)
        return np.asarray(fits.argmax(axis=1))


@dataclass(frozen=True)
class Beliefs:
    """What an attacker makes of one record."""

    values: list[Floats]
    """For each attribute, the probability of each option."""
    label: Floats
    words: Floats
    """For each feature of text, a number that is higher the likelier the record is to have it."""


@dataclass(frozen=True)
class Recovered:
    """How much of one record a guess got right."""

    attributes: float
    """The share of its categories, its numbers and its label."""
    words: float | None
    """Of a text with k words, the share that are among the k likeliest. None if the record has no word."""
    whole: bool
    """Whether everything was right."""

    @property
    def share(self) -> float:
        """Of the words if there are any, and else of the attributes."""
        return self.attributes if self.words is None else self.words


class Guessing:
    """The values that records of one layout can hold. Features of a DENSE block are taken as words."""

    def __init__(self, layout: Layout) -> None:
        self.attributes = [
            Attribute.of(b, start) for b, start in placed(layout.blocks) if b.shape is not Shape.DENSE
        ]
        dense = [block.shape is Shape.DENSE for block in layout.blocks]
        self.words = np.flatnonzero(np.repeat(dense, [block.size for block in layout.blocks]))

    def commonest(self, population: Sample, classes: int) -> Beliefs:
        """The beliefs of someone who has seen these records, and no model."""
        values = [
            np.bincount(each.values(population.features), minlength=len(each.options)) / len(population)
            for each in self.attributes
        ]
        words = (population.features[:, self.words] > 0).mean(axis=0)
        return Beliefs(values, population.targets(classes).mean(axis=0), words)

    def recovered(self, beliefs: Beliefs, record: Floats, label: int) -> Recovered:
        """Make the guesses that are likeliest to be right, and compare them with the true record."""
        right = [
            each.right[(each.right @ belief).argmax(), each.values(record[None])[0]] > 0
            for each, belief in zip(self.attributes, beliefs.values, strict=True)
        ]
        attributes = float(np.mean([*right, beliefs.label.argmax() == label]))
        used = record[self.words] > 0
        likeliest = np.argsort(-beliefs.words, kind="stable")[: used.sum()]
        words = float(used[likeliest].mean()) if used.any() else None
        return Recovered(attributes, words, attributes == 1 and words in (None, 1))
