"""Vocabulary, labels, languages and normalization. Imports no torch."""
