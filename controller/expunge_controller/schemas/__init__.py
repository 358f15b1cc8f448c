"""Changing the schema: new records are staged, and then take the place of the old ones all at once."""
