"""`ray-asr audit`: a corpus's labels, ranked by how likely they are wrong."""

import shlex

from ray_asr.cluster.inference_launch import open_job_runner
from ray_asr.common.storage import StoragePath
from ray_asr.config.labeling import AuditSettings
from ray_asr.labeling.audit import AuditResult, audit_corpus


def run_command(settings: AuditSettings) -> AuditResult:
    with open_job_runner(settings.address) as run_job:
        return audit_corpus(settings, run_job)


def print_result(result: AuditResult, settings: AuditSettings) -> None:
    root, count = StoragePath.parse(settings.output_dir), len(result.clips)
    print(
        f"{count:,} clips, of which {result.excluded:,} ({result.excluded / count:.1%}) are suspect"
    )
    print(f"Scores  {root / 'scores.csv'}\nListen  {root / 'report.html'}")
    print(f"To train without them, add: --exclude {shlex.quote(str(root / 'exclude.csv'))}")
