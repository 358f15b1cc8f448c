"""Faults that strike the parties, the commands and the disk, and the checks that they cost nothing."""
