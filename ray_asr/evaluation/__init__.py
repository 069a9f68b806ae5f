"""Decoding and scoring clips, for both evaluation and validation."""
