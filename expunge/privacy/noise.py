"""The sources of randomness in `expunge.noise`, under the name that the privacy mechanisms document."""

from expunge.noise import Keyed, Noise, Seeded, drawing_from, source

__all__ = ["Keyed", "Noise", "Seeded", "drawing_from", "source"]
