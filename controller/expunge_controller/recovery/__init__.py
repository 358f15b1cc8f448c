"""What the parties tell each other after one of them is restored from a backup."""
