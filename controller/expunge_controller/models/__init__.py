"""Models: where each comes from, what state it is in, and how it is trained and given orders."""
