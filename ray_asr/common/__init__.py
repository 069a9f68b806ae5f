"""Errors, console output, storage and stored-file formats."""
