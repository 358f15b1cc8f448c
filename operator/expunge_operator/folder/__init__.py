"""The files in an operator's folder."""
