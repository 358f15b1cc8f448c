"""The kind that learns from reports which subjects randomised themselves."""
