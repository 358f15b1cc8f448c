"""Federated training with Flower."""

# Before Flower is imported, this turns off whatever in it would call out.
import expunge.flower  # noqa: F401
