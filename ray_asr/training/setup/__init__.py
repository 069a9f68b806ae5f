"""Builds a TrainingJob and its first checkpoint from the settings."""
