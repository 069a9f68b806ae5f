"""Benchmarks of ray-asr against peer libraries. `python -m benchmarks --help` lists them."""
