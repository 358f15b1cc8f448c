"""The groups of `expunge bench speed`, each timed beside what it is compared with in the same run."""
