"""What a simulation adds to the report from its parties' journals, and the live view."""
