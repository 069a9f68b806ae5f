import subprocess
import sys

import pytest

import ray_asr
from ray_asr.cli import main, parse_arguments
from ray_asr.commands.registry import COMMANDS
from ray_asr.config.train import TrainSettings


def parse_train_line(line):
    return TrainSettings(**parse_arguments(COMMANDS["train"], line.split()))


def test_help_is_grouped_and_imports_no_heavy_library():
    code = (
        "import sys, ray_asr.cli\n"
        "try: ray_asr.cli.main(['train', '--help'])\n"
        "finally: print({'torch', 'ray', 'transformers', 'pyarrow', 'numpy'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "\nSpike guard:\n" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_setting_has_help_and_every_command_a_function(command):
    assert all(field.description for field in COMMANDS[command].schema.model_fields.values())
    assert command in ray_asr.__all__


def test_the_original_trainers_flags_keep_their_meaning():
    settings = parse_train_line(
        "--no-spike-guard --whisper-unfreeze-encoder --whisper-language es --lr-muon 2e-3 "
        "--whisper-task translate --spike-lr-mode permanent --wandb --num-workers 16 --language es"
    )
    assert (settings.spike_guard, settings.unfreeze_encoder, settings.wandb) == (False, True, True)
    assert (settings.language, settings.task, settings.lr_muon) == ("es", "translate", 0.002)


def test_flags_override_the_settings_file(tmp_path):
    file = tmp_path / "run.yaml"
    content = (
        "language: no\r\nlr_adamw: 1e-5\r\nmax_steps: 9\r\nseed: 4\r\nwandb: true\r\ndata: x\r\n"
    )
    file.write_text(content, encoding="utf-8-sig")
    settings = parse_train_line(f"--config {file} --seed 5 --no-wandb")
    assert (settings.language, settings.lr_adamw, settings.max_steps) == ("no", 1e-5, 9)
    assert (settings.seed, settings.wandb, settings.data) == (5, False, ["x"])
    assert parse_train_line(f"--config {file} --max-epochs 2").max_steps is None
    file.write_text(settings.to_yaml())
    assert TrainSettings(config=file).model_dump() == settings.model_dump()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --max-step 5", "Did you mean --max-steps?"),
        ("train --learning-rate 1", "Did you mean --lr-muon or --lr-adamw?"),
        ("train --epochs 3", "Did you mean --max-epochs?"),
        ("train --per-device-train-batch-size 8", "Did you mean --batch-seconds?"),
        ("train --max-steps many", "--max-steps can't be 'many'"),
        ("train --max-steps", "expected one argument"),
        ("train --test-tsv a --test-tsv b", "one value, and got both 'a' and 'b'"),
        ("train --language es --whisper-language en", "--language takes one value"),
        ("train --no-wandb --wandb", "--wandb and --no-wandb contradict"),
        ("train --lr-muon nan", "--lr-muon can't be"),
        ("--optimizer sgd", "'turbo_muon' or 'adamw'"),
        ("train --spike-z 6", "--spike-z-rollback (5) is below --spike-z (6)"),
        ("train --config {tmp}/absent.yaml", "Can't read the settings file"),
        ("train --config {tmp}/typo.yaml", "Did you mean batch_seconds?"),
        ("train --model tiny --data {tmp}/absent --output-dir {tmp}/run", "absent"),
        ("train --model {tmp}/absent --data {tmp} --output-dir {tmp}/run", "no model at"),
        ("train --resume {tmp}/absent.pt --output-dir {tmp}/run", "no checkpoint at"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(line, message, tmp_path, capsys):
    (tmp_path / "typo.yaml").write_text("batch_secs: 60")
    assert main(line.format(tmp=tmp_path).split()) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert not (tmp_path / "run").exists()
