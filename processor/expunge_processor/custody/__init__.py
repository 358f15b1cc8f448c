"""A site as custodian: it keeps the records of the subjects in its own file."""
