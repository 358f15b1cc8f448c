"""Recovering a picture of each class from a model's answers."""

import base64
import io

import numpy as np
from PIL import Image

from expunge import attacks
from expunge.arrays import Floats
from expunge.attacks.separation import proportion
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext, Target
from expunge_sim.attacks.experiment import FourModels, beyond, score
from expunge_sim.attacks.plan import AttackName, Variant
from expunge_sim.attacks.validation import picture_shape


class Inversion(FourModels[Floats]):
    """A picture is identified when the nearest of the classes' mean training pictures is its own."""

    name, unit = AttackName.INVERSION, "share of classes identified"

    def __init__(self, context: AttackContext) -> None:
        self._gone = set(context.erased.labels.tolist()) - set(context.remaining.labels.tolist())
        self._recovered: list[dict[int, tuple[Floats, bool]]] = []
        super().__init__(context)

    def measure(self, target: Target) -> tuple[Json, Floats]:
        context = self.context
        labels = [context.classes.index(name) for name in target.classes]
        width = context.schema.layout.width
        pictures = attacks.invert(lambda shown: target.model(shown)[:, labels], width, range(len(labels)))
        recognition = attacks.recognise(pictures, labels, context.members)
        hits = [match == label for match, label in zip(recognition.matches, labels, strict=True)]
        self._recovered.append(dict(zip(labels, zip(pictures, hits, strict=True), strict=True)))
        exposed = sum(hit for label, hit in zip(labels, hits, strict=True) if label in self._gone)
        # Where a class is a person, the question is whether the erased people can still be seen.
        works = exposed > 0 if self._gone else None
        found = score(proportion(sum(hits), len(context.classes)), recognition.chance, works=works)
        found |= {"identified": sum(hits), "classes": len(context.classes)}
        outcomes = np.bincount(labels, hits, len(context.classes)).astype(np.float64)
        return found | {"gone": len(self._gone), "exposed": exposed}, outcomes

    def compare(self, after: Floats, retrained: Floats) -> Json:
        # The retrained model has no class for the erased people, so to see even one of them is to beat it.
        return {} if self._gone else beyond(attacks.excess(after, retrained), retrained)

    def pictures(self) -> list[Json]:
        """A row a class. Every picture from before the erasure has a trace of the erased."""
        context, everything = self.context, self.context.plan.show_erased
        known = context.members if everything else context.remaining
        kept = {
            variant: recovered
            for variant, recovered in zip(self.found, self._recovered, strict=True)
            # A holder that failed to erase still serves the model from before.
            if everything or (variant is Variant.AFTER and (context.comparison or {}).get("same"))
        }
        return [
            {
                "label": context.classes[label],
                "gone": label in self._gone,
                "mean": self._png(known.features[known.labels == label].mean(axis=0)),
                "recovered": {
                    variant: [self._png(recovered[label][0]), recovered[label][1]]
                    for variant, recovered in kept.items()
                    if label in recovered
                },
            }
            for label in np.unique(known.labels).tolist()
            if kept
        ]

    def _png(self, picture: Floats) -> str:
        grey = np.rint(picture * 255).astype(np.uint8).reshape(picture_shape(self.context.schema))
        Image.fromarray(grey).save(file := io.BytesIO(), "PNG")
        return base64.b64encode(file.getvalue()).decode()
