"""Corrections (Art. 16), from their arrival to their certificate. They share the phases of an erasure."""
