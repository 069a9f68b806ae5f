import json
import traceback
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pytest

from ray_asr.cli import main
from ray_asr.common import credentials
from ray_asr.common.credentials import (
    extract_column_credentials,
    find_credentials,
    redact_credentials,
)
from ray_asr.common.errors import UserError
from ray_asr.common.storage import StoragePath
from ray_asr.config.sweep import SweepSettings
from ray_asr.config.train import TrainSettings
from ray_asr.runs.checkpoint import Checkpoint
from ray_asr.runs.directory import RunDirectory
from ray_asr.runs.logs import TrainLog
from ray_asr.sweeps.trials import SweepDirectory, Trial


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(credentials, "_registry", {})


def get_user_info(address):
    return find_credentials(address).user_info


@pytest.mark.parametrize(
    "secret", ["hunter2", "hun/ter+2=", "/hunter2", "12/hunter2", "hun@ter2", "hun?ter#2", "h%r"]
)
@pytest.mark.parametrize("is_escaped", [False, True])
def test_the_file_system_gets_the_secret_and_the_path_does_not(s3_server, secret, is_escaped):
    uri = f"s3://KEY:{quote(secret, safe='') if is_escaped else secret}@b/a@b.wav?region=eu-west-1"
    path = StoragePath.parse(TrainSettings(data=uri).data[0])
    assert str(path) == redact_credentials(uri) == "s3://b/a@b.wav?region=eu-west-1"
    (options,) = path.fs.__reduce__()[1]
    assert (options["access_key"], options["secret_key"]) == ("KEY", secret)


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/ana@example.com/a:b@c.wav",
        "hdfs://host:8020/a@b",
        "gs://anonymous@bucket/a",
        "abfs://container@account.dfs.core.windows.net/a",
        "s3://bucket/a?endpoint_override=host:9000&scheme=http",
        "/data/a:b@c?key=1",
    ],
)
def test_a_path_without_credentials_is_unchanged(text):
    assert TrainSettings(data=text).data == [text] == [redact_credentials(text)]


def test_each_location_keeps_its_own_credentials():
    TrainSettings(
        train_tsv="s3://A:a@one/es/train.tsv",
        output_dir="s3://B:b@one/runs/es",
        model="s3://one/models/base",
        data="s3://C:c@two/es",
    )
    assert get_user_info("s3://one/es/clips/1.mp3") == "A:a"
    assert get_user_info("s3://one/runs/es/checkpoints") == "B:b"
    assert get_user_info("s3://two/es/train.tsv") == "C:c"
    assert get_user_info("s3://one/models/base/config.json") == get_user_info("s3://three") == ""
    TrainSettings(model="s3://one/runs/es/best_model")  # a path that an earlier call returned
    assert get_user_info("s3://one/runs/es/best_model") == "B:b"


def test_no_setting_keeps_a_secret():
    settings = SweepSettings(
        output_dir=Path("s3://K:hunter2@one/sweep"),
        clips_dir="s3://one/clips?session_token=hunter2&region=eu-west-1",
        search=json.dumps({"data": {"grid": ["s3://K:hunter2@one/a", "s3://L:hunter2@two/b"]}}),
        variants={"other": {"model": "s3://K:hunter2@one/model"}},
    )
    assert "hunter2" not in settings.to_yaml() + repr(credentials.get_registry())
    assert settings.space["data"] == ("grid", [["s3://one/a"], ["s3://two/b"]])
    assert settings.clips_dir == "s3://one/clips?region=eu-west-1"
    assert find_credentials("s3://one/clips/a.wav").options == "session_token=hunter2"


def test_the_cells_of_a_table_keep_their_own_credentials():
    clean = pa.chunked_array([["s3://one/a/1.wav", "s3://one/a/2.wav", "s3://two/3.wav", None]])
    assert extract_column_credentials(clean) is clean
    cells = ["s3://A:a/+@one/a/1.wav", "s3://A:a/+@one/a/2.wav", "s3://B:b@two/3.wav", None]
    assert extract_column_credentials(pa.chunked_array([cells])) == clean
    assert [get_user_info(uri) for uri in clean.to_pylist()[:3]] == ["A:a/+", "A:a/+", "B:b"]


@pytest.mark.parametrize(
    "line",
    [
        "status s3://K:hunter2@absent/run",
        "status s3://absent/run?secret_key=hunter2",
        "status a s3://K:hunter2@absent/run",
        "train --max-steps s3://K:hunter2@absent/run",
        "train --model s3://K:hunter2@a/b --model s3://K:hunter2@a/c",
        "train --config s3://K:hunter2@absent/run.yaml",
        "train --config {tmp}/invalid.yaml",
    ],
)
def test_errors_omit_the_secret(s3_server, tmp_path, capsys, line):
    (tmp_path / "invalid.yaml").write_text(f"data: s3://{'K' * 40}:hunter2@b: x")
    assert main(line.format(tmp=tmp_path).split()) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_a_traceback_omits_the_secret(s3_server):
    path = StoragePath.parse("s3://K:hunter2@bucket/a?unknown=1")
    with pytest.raises(UserError) as raised:
        path.exists()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_stored_secret_is_used_unless_a_setting_overrides_it_and_is_not_copied(tmp_path):
    run, uris = RunDirectory(StoragePath.parse(tmp_path)), ["s3://K:hunter2@one/es"]
    uris.append("s3://K:hunter2@two/es")
    TrainSettings(data="s3://K:rotated@two/es")
    checkpoint = Checkpoint.write(run / "old", {}, {"step": 3, "settings": {"data": uris}})
    event = {"kind": "unreadable", "step": 1, "cursor": 1, "message": uris[0], "clips": uris}
    (run / "events.jsonl").write(json.dumps(event) + "\n")
    run.queue_validation(checkpoint)
    TrainLog(run).rewind(3, 3)
    (copy,) = run.list_checkpoints("pending")
    for file in (copy / "checkpoint.json", run / "events.jsonl"):
        assert "s3://one/es" in file.read_text() and "hunter2" not in file.read_text()
    assert Checkpoint.open(copy).step == 3
    assert [get_user_info(f"s3://{name}/es") for name in ("one", "two")] == [
        "K:hunter2",
        "K:rotated",
    ]


def test_a_stored_trial_whose_values_hold_a_secret_keeps_its_directory(tmp_path):
    sweep = SweepDirectory(StoragePath.parse(tmp_path))
    sweep.record(stored := Trial({"data": ["s3://K:hunter2@one/es"]}, "finished"))
    trial = sweep.read_trial({"data": ["s3://one/es"]})
    assert (trial.name, trial.outcome) == (stored.name, "finished")
    sweep.record(trial)
    (file,) = (tmp_path / "trials").iterdir()
    assert json.loads(file.read_text())["values"] == {"data": ["s3://one/es"]}
