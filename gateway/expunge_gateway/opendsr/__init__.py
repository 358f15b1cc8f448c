"""OpenDSR 2.0: its messages, and taking each request from its arrival to its last callback."""
