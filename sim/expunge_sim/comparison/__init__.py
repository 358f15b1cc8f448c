"""`expunge compare`: kinds of model side by side on one table, over seeds and numbers of erasures."""
