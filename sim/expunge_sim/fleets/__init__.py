"""Running a simulation's parties on this machine."""
