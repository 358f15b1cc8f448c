"""Faults that strike the parties, the commands and the disk."""
