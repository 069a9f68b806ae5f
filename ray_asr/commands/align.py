"""`ray-asr align`: times for untimed transcripts."""

from ray_asr.cluster.inference_launch import open_job_runner
from ray_asr.config.labeling import AlignSettings
from ray_asr.labeling.outputs import LabelingResult
from ray_asr.labeling.recordings import align_recordings
from ray_asr.labeling.summary import format_labeling_result


def run_command(settings: AlignSettings) -> LabelingResult:
    with open_job_runner(settings.address) as run_job:
        return align_recordings(settings, run_job)


def print_result(result: LabelingResult, settings: AlignSettings) -> None:
    print(format_labeling_result(result, settings.output_dir))
