"""The data pipeline: corpus readers, the manifest, the sampler and packing."""
