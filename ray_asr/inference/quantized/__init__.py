"""Quantized PyTorch models."""
