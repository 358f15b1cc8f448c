"""What the operator reads before ordering anything: the data file, and each model's other input."""
