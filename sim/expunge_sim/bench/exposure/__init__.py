"""What an erasure exposes, and what hiding it costs in accuracy, measured through the real services."""
