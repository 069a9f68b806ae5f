"""Files that a user adds to the product's directories survive."""

from contextlib import suppress

import pytest
import torch

from ray_asr.cli import main
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.sweep import SweepSettings
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.directory import RunDirectory, format_checkpoint_name, parse_step
from ray_asr.sweeps.trials import SweepDirectory
from tests.support.local_runs import make_job, run_without_ray


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    is_remote = request.param == "s3"
    return StoragePath.parse(request.getfixturevalue("s3_bucket") if is_remote else tmp_path) / "a"


def write_directory(directory, text, names=("index", "weights"), replaces=()):
    with directory.write_directory_atomically("index", replaces) as staging:
        for name in names:
            (staging / name).write_text(text)


def test_a_replaced_directory_loses_only_the_files_of_the_earlier_write(root):
    write_directory(root, "old", ["index", "weights", "stale"])
    (root / ".git/HEAD").write("user")
    write_directory(root, "new", replaces=["weights", "stale"])
    assert root.list_names() == [".git", "index", "weights"]
    assert [(root / name).read_text() for name in (".git/HEAD", "weights")] == ["user", "new"]


def test_a_file_of_the_same_name_that_no_write_created_is_renamed(root):
    (root / "weights").write("user")
    write_directory(root, "new")
    assert [(root / name).read_text() for name in ("weights.backup", "weights")] == ["user", "new"]


@pytest.mark.parametrize("move_count", range(3))
def test_a_killed_replacement_never_looks_complete_and_can_be_repeated(
    tmp_path, monkeypatch, move_count
):
    directory, names = StoragePath.parse(tmp_path / "a"), ["config", "index", "weights"]
    write_directory(directory, "old", names)
    (directory / "notes").write("user")
    moves, move = iter(range(move_count)), StoragePath.move

    def move_or_kill(source, target):
        if next(moves, None) is None:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(StoragePath, "move", move_or_kill)
        write_directory(directory, "new", names)
    assert not (directory / "index").exists()
    directory.parent.remove_partial_writes()
    write_directory(directory, "new", names)
    contents = {file.name: file.read_text() for file in directory.list_children()}
    assert contents == dict.fromkeys(names, "new") | {"notes": "user"}


def test_retention_keeps_added_files_and_copies_of_checkpoints(root):
    run, parts = RunDirectory(root), {"weights": {"w": torch.zeros(1)}}
    first, second = (run.checkpoints / format_checkpoint_name("rolling", step) for step in (1, 2))
    Checkpoint.write(first, parts, {"step": 1}).copy_to(first.parent / f"{first.name}_20250101")
    (first / "notes/a.txt").write("user")
    (run.checkpoints / ".partial-notes").write("user")
    run.queue_validation(Checkpoint.open(first))
    Checkpoint.write(second, parts, {"step": 2})
    run.prune_rolling(2, keep=1)
    run.checkpoints.remove_partial_writes()
    assert first.list_names() == ["notes"] and len(run.checkpoints.list_names()) == 5
    assert list(map(parse_step, run.list_newest_first())) == [2, 1]
    assert "notes" not in run.list_checkpoints("pending")[0].list_names()
    assert (run.quarantine(first, "damaged") / "notes/a.txt").read_text() == "user"


@pytest.mark.parametrize("name", ["sweep.json", "results.png", "results.csv"])
def test_a_sweep_refuses_a_directory_with_a_file_that_it_would_overwrite(tmp_path, name):
    (tmp_path / name).write_text("{}")
    settings = SweepSettings(search={"seed": {"grid": [1]}})
    with pytest.raises(UserError, match=f"would overwrite .*{name}"):
        SweepDirectory(StoragePath.parse(tmp_path)).claim(settings)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate tiny --data a.csv --hypotheses link.csv --overwrite",
        "inspect --data a.csv --manifest ./a.csv",
        "inspect --data corpus --manifest a.csv --dropped a.csv",
    ],
)
def test_an_output_that_names_an_input_is_refused(tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.csv").symlink_to("a.csv")
    assert main(line.split()) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_training_keeps_the_files_in_its_shared_and_model_directories(random_whisper, tmp_path):
    files = [tmp_path / name for name in ("checkpoints/shared/mine.pt", "best_model/README.md")]
    StoragePath.parse(files[0]).write("user")
    job = make_job(random_whisper, tmp_path, max_steps=1, val_samples=1)
    StoragePath.parse(files[1]).write("user")
    assert run_without_ray(job).status == "finished"
    assert [file.read_text() for file in files] == ["user", "user"]
    assert (tmp_path / "best_model/model.safetensors").exists()
