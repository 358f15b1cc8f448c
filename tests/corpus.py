"""Made-up messages, whose words are as unevenly common as a language's."""

import numpy as np

from expunge.features.layout import Layout
from expunge.features.text import TextColumn

LAYOUT = Layout((TextColumn(name="text", buckets=256).block,))
VOCABULARY = ["".join(chr(97 + int(digit)) for digit in f"{number:04}") for number in range(3000)]


def messages(count, seed=0, words=14):
    """Texts and their labels. Spam draws a third of its words from twenty of its own."""
    rng, chances = np.random.default_rng(seed), 1 / np.arange(1, len(VOCABULARY) + 1)
    labels, texts = rng.choice(["ham", "spam"], count, p=[0.6, 0.4]), []
    for label in labels:
        drawn = rng.choice(len(VOCABULARY), words, p=chances / chances.sum())
        if label == "spam":
            drawn[: words // 3] = rng.integers(100, 120, words // 3)
        texts.append(" ".join(VOCABULARY[number] for number in drawn))
    return texts, labels


def encoded_messages(count, buckets=256, **options):
    texts, labels = messages(count, **options)
    return TextColumn(name="text", buckets=buckets).encode(texts), labels
