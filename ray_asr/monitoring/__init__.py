"""Callbacks that monitor a run: the console, TensorBoard, W&B and the report."""
