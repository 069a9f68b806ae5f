"""`ray-asr demo`."""

from pathlib import Path

from ray_asr.commands import train
from ray_asr.common.console import log_info
from ray_asr.config.demo import DemoSettings
from ray_asr.config.train import TrainSettings
from ray_asr.runs.summary import RunSummary
from ray_asr.training.dry_run import DryRunEstimate

DEMO_CORPUS = Path(__file__).parents[1] / "demo_corpus" / "es"

print_result = train.print_result


def run_command(settings: DemoSettings) -> RunSummary | DryRunEstimate:
    log_info("Fine-tuning whisper-tiny on a small Spanish corpus, synthesized with espeak-ng.")
    return train.run_command(
        TrainSettings(
            data=[str(DEMO_CORPUS)],
            model="whisper-tiny",
            output_dir=settings.output_dir,
            batch_seconds=20,
            max_steps=30,
            val_every=10,
        )
    )
