"""The typed settings behind flags, YAML files and the Python functions."""
