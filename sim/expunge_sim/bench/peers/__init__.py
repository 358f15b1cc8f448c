"""Programs that measure other libraries, each in an environment of its own."""
