"""Checks that faults cost nothing."""
