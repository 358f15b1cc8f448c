"""The kinds that add noise to what they learn from exact records."""
