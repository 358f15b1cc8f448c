"""The operator's side of a deployment or a simulation: a folder of subjects' kits, and calls made from it."""
