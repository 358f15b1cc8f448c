"""One schema for several sites: each drafts from its own file, and the drafts are merged."""
