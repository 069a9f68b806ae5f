"""The files of a run directory, and loading a model from them."""
