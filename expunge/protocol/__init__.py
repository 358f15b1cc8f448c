"""Converting between the protocol's messages and arrays."""
