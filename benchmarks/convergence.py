"""Full training runs of Seq2SeqTrainer and of ray-asr: WER against training time."""

import math
import tempfile
from pathlib import Path

from benchmarks.options import Options
from benchmarks.peer import TransformersPeer
from benchmarks.quality import Scorer
from benchmarks.runner import run_training
from ray_asr.common.storage import StoragePath
from ray_asr.data.clips import make_clips
from ray_asr.exports.averaging import average_checkpoints
from ray_asr.model.devices import resolve_precision, select_device
from ray_asr.runs.checkpoint_models import load_from_checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.validation_store import ValidationStore


def benchmark_peer_convergence(options: Options) -> None:
    """Training time and WER of Seq2SeqTrainer on padded windows, without validation or saving."""
    clips = make_clips(options.get_split("train"))
    peer = TransformersPeer(options.model, clips[0].language)
    *_, seconds = peer.train(
        clips,
        frozen=options.encoder == "frozen",
        bf16=resolve_precision("auto", select_device()) == "bf16",
        num_train_epochs=options.peer_epochs,
        learning_rate=options.peer_lr,
        warmup_steps=0.1,
        lr_scheduler_type="cosine",
        seed=options.seed,
    )
    print(f"  {seconds:.0f} s  dev {Scorer(options, 'dev').score_short_form(peer.model)}")
    print(f"  {Scorer(options).score_model(peer.model)}", flush=True)


def benchmark_convergence(options: Options) -> None:
    """ray-asr's WER at each validation, with the seconds since the first step."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = str(Path(options.folder or temporary_directory, "run"))
        settings = {"data": options.data, "model": options.model, "seed": options.seed}
        settings |= {"config": options.config} if options.config else {}
        # Keeping every validated checkpoint does not affect training.
        timed = run_training(directory, **settings, best_keep=99)
        scorer, run = Scorer(options), RunDirectory(StoragePath.parse(directory))
        print(f"  {timed.total_sec:.0f} s in total, including {timed.startup_sec:.0f} s of startup")
        validations, best_wer = ValidationStore(run, "wer"), math.inf
        best = run.open_best_checkpoints()
        for checkpoint in sorted(best, key=lambda checkpoint: checkpoint.step):
            dev = validations.get_result(checkpoint).wer
            note, best_wer = "  (best on dev so far)" * (dev < best_wer), min(dev, best_wer)
            seconds = checkpoint.state.train_state.elapsed_sec
            test = scorer.score_short_form(load_from_checkpoint(checkpoint).model)
            print(f"  step {checkpoint.step}: {seconds:.0f} s  dev {dev:.4f}  short {test}{note}")
        print(f"  best_model: {scorer.score_model(load_from_checkpoint(best[0]).model)}")
        print(f"  mean of the best 3: {scorer.score_model(average_checkpoints(best[:3]).model)}")
        print(f"  {timed.format_phase_fractions()}", flush=True)
