"""TEMPORARY."""

from expunge.models.predictor import Predictor, distil, transfer_set

Head = Predictor
__all__ = ["Head", "distil", "transfer_set"]
