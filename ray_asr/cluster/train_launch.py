"""Running a prepared training job on Ray."""

from ray_asr.cluster.callbacks import create_callbacks
from ray_asr.cluster.launch import Launcher, handle_stop_signals
from ray_asr.monitoring.progress import ConsoleCallback
from ray_asr.runs.summary import RunSummary
from ray_asr.training.job import TrainingJob
from ray_asr.training.run_manager import RunManager


def launch_training(job: TrainingJob, launcher: Launcher) -> RunSummary:
    manager = RunManager(job, [ConsoleCallback(job.settings.verbose), *create_callbacks(job)])
    if not (manager.has_steps_left or manager.validations.list_pending() or manager.unchecked):
        return manager.finish("finished")
    placement = launcher.resolve_placement(job.settings)
    launcher.check_shared_storage(job.run.shared, job.clips)
    # Import after connecting: Ray reads its environment variables on first import.
    from ray_asr.cluster.supervisor import Supervisor
    from ray_asr.cluster.validator import start_validator

    with start_validator(placement) as validator, handle_stop_signals() as stop:
        return Supervisor(manager, placement, validator, stop).run()
