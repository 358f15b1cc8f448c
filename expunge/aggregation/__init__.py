"""Exact secure aggregation: sites mask their sums in pairs, so that a collector can read only the total."""
