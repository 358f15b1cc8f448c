"""Enrolled subjects: their consent, their records, and holds on their erasure."""
