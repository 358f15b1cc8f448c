"""The groups of `expunge bench accuracy`. Each is a function from `Sources` to `Figure`s."""
