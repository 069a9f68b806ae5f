"""Audio decoding and log-mel features. Imports no torch."""
