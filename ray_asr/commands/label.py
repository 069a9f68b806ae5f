"""`ray-asr label`: pseudo-labels for audio without text."""

from ray_asr.cluster.inference_launch import open_job_runner
from ray_asr.config.labeling import LabelSettings
from ray_asr.labeling.outputs import LabelingResult
from ray_asr.labeling.recordings import label_recordings
from ray_asr.labeling.summary import format_labeling_result


def run_command(settings: LabelSettings) -> LabelingResult:
    with open_job_runner(settings.address) as run_job:
        return label_recordings(settings, run_job)


def print_result(result: LabelingResult, settings: LabelSettings) -> None:
    print(format_labeling_result(result, settings.output_dir))
