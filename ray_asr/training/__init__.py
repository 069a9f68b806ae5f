"""The training loop, its components and its setup."""
