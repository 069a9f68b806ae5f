"""A run directory written without training, whose best checkpoints differ by a known amount."""

import json

import torch

from ray_asr.common.storage import StoragePath
from ray_asr.runs.checkpoint import INDEX_FILE, Checkpoint, write_checkpoint_files
from ray_asr.runs.checkpoint_models import load_from_checkpoint
from ray_asr.runs.directory import BestEntry, RunDirectory, format_checkpoint_name
from ray_asr.runs.model_source import load_whisper

MARKED_WEIGHT = "model.decoder.layer_norm.bias"  # filled with each checkpoint's step / 100


def make_run(directory, model, steps=(30, 10, 20), config="data: [/home/ana/cv-corpus-26.0/es]"):
    """`steps` lists the best checkpoints' steps, best first."""
    run, whisper = RunDirectory(StoragePath.parse(directory)), load_whisper(model)
    whisper.set_defaults("es", "transcribe")
    whisper.model.model.encoder.requires_grad_(False)
    with run.shared.write_directory_atomically(last=INDEX_FILE) as shared:
        whisper.save_config_files(shared)
        write_checkpoint_files(shared, {"frozen": whisper.get_weights(trained=False)}, {})
    trained, entries = whisper.get_weights(trained=True), []
    for step in steps:
        weights = trained | {MARKED_WEIGHT: torch.full_like(trained[MARKED_WEIGHT], step / 100)}
        name = format_checkpoint_name("best", step)
        Checkpoint.write(run.checkpoints / name, {"weights": weights}, {"step": step})
        entries.append(BestEntry(name, wer=1 / (step or 1), cer=0.01, step=step))
    run.write_best_entries(entries)
    load_from_checkpoint(run.open_best_checkpoints()[0]).save(directory / "best_model")
    (run / "summary.json").write(json.dumps({"format_version": 1, "best_step": steps[0]}))
    log_lines = ["step,val_loss,wer,cer,loop_rate", "0,2,0.9,0.5,0.1"]
    log_lines += [f"{step},1,{1 / step},0.01,0" for step in sorted(steps) if step]
    (run / "val_log.csv").write("\n".join(log_lines))
    (run / "config.yaml").write(f"model: whisper-tiny\nmax_steps: 30\n{config}\n")
    return directory
