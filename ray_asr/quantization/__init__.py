"""Quantized models, and the study that compares them."""
