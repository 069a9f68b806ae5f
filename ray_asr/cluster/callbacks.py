"""A run's monitoring callbacks, except the console's."""

from ray_asr.cluster.metrics import PrometheusCallback
from ray_asr.monitoring.background import BackgroundCallback
from ray_asr.monitoring.live_report import ReportCallback
from ray_asr.monitoring.tensorboard import TensorBoardCallback
from ray_asr.monitoring.weights_and_biases import WandbCallback, check_wandb_installed
from ray_asr.training.job import TrainingJob
from ray_asr.training.run_manager import Callback


def create_callbacks(job: TrainingJob) -> list[Callback]:
    """Each callback runs in its own thread, which `on_train_end` joins."""
    check_wandb_installed(job.settings)
    callbacks: dict[str, Callback] = {
        "The Prometheus export": PrometheusCallback(job.run.root.name),
        "TensorBoard": TensorBoardCallback(job.run, job.settings.log_every),
        "The report": ReportCallback(job.run, job.settings.embed_audio),
    }
    if job.settings.wandb:
        callbacks["W&B"] = WandbCallback(job.run, job.settings)
    return [BackgroundCallback(callback, name) for name, callback in callbacks.items()]
