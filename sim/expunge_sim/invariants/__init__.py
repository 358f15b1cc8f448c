"""Checks that a simulation lost nothing to its faults. Each returns a sentence for every violation."""
