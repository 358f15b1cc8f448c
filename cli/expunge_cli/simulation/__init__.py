"""The commands that need the simulator."""
