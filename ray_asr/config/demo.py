"""Settings of `ray-asr demo`."""

from ray_asr.config.base import PathText, Settings


class DemoSettings(Settings):
    """Demo"""

    output_dir: PathText = "runs/demo"
    """The run directory."""
