"""The simulator: scenarios, cheats, faults, attacks, conformance cases, the report and benchmarks."""
