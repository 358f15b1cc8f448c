"""What the cases act through: each module makes the calls that one role answers."""
