"""Hyperparameter sweeps: sampling, storing and ranking trials."""
