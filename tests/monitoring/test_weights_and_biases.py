import json
import socket
import sys
from types import SimpleNamespace

import psutil
import pytest

from ray_asr.cli import main
from ray_asr.monitoring import weights_and_biases
from ray_asr.monitoring.weights_and_biases import WandbCallback, get_unavailable_reason
from tests.support.synthetic_runs import SyntheticRun, make_step_row


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    import wandb

    yield wandb
    wandb.teardown()


def read_history(file):
    """The rows of a small offline log: a 7-byte file header, then records with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset = file.read_bytes(), 7
    assert len(data) < 2**15, "records would span blocks"
    while offset < len(data):
        end = offset + 7 + int.from_bytes(data[offset + 4 : offset + 6], "little")
        record, offset = Record.FromString(data[offset + 7 : end]), end
        if items := record.history.item:
            yield {i.key or "".join(i.nested_key): json.loads(i.value_json) for i in items}


@pytest.mark.slow
def test_row_index_increases_across_a_rollback_a_late_validation_and_a_kill(
    wandb, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("sys.argv", ["ray-asr", "--data", "s3://key:secret123@bucket/es"])
    run = SyntheticRun(tmp_path / "run")
    settings = run.settings.model_copy(update={"data": ["s3://key:secret123@bucket/es"]})
    first, second = WandbCallback(run.directory, settings), WandbCallback(run.directory, settings)
    for step in (1, 2, 3, 2, 3):
        first.on_step_end(make_step_row(step), run.summary)
    first.on_validation_end(run.add_validation(0, "uno dos"), run.summary)
    wandb.teardown()  # simulate a kill: on_train_end is never called
    second.on_step_end(make_step_row(3), run.summary)
    second.on_train_end(run.summary)
    files = sorted((tmp_path / "run" / "wandb").glob("offline-*/*.wandb"))
    rows = [row for file in files for row in read_history(file)]
    assert [row["step"] for row in rows] == [1, 2, 3, 2, 3, 0, 3]
    assert [row["_step"] for row in rows] == sorted({row["_step"] for row in rows})
    assert rows[5]["validation/wer"] == 0.5
    assert len({file.name for file in files}) == 1
    assert b"s3://bucket/es" in files[0].read_bytes() and b"secret123" not in files[0].read_bytes()
    assert "wandb sync" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("later_steps", [0, 20])
def test_service_process_exit_is_logged_once(later_steps, wandb, tmp_path, capsys):
    run, old_children = SyntheticRun(tmp_path / "run"), set(psutil.Process().children())
    callback = WandbCallback(run.directory, run.settings)
    callback.on_step_end(make_step_row(1), run.summary)
    (service,) = set(psutil.Process().children()) - old_children
    service.terminate()
    service.wait(30)
    for step in range(2, 2 + later_steps):
        callback.on_step_end(make_step_row(step), run.summary)
    callback.on_train_end(run.summary)
    assert capsys.readouterr().err.count("W&B's service process has exited") == 1


def test_no_login_and_no_server_are_distinguished_without_a_prompt():
    def make_wandb_stub(logged_in):
        return SimpleNamespace(login=lambda prompt, verify: logged_in and not (prompt or verify))

    with socket.socket() as non_listening:
        non_listening.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{non_listening.getsockname()[1]}"
        assert "wandb login" in get_unavailable_reason(make_wandb_stub(False), server)
        assert get_unavailable_reason(make_wandb_stub(True), server) == f"{server} can't be reached"


def test_without_a_login_it_logs_offline_and_warns(tmp_path, monkeypatch, capsys):
    modes, rows = [], []
    wandb_run = SimpleNamespace(dir="/w/files", step=0, define_metric=lambda *_, **__: None)
    wandb_run.log = lambda values, **_: rows.append(values["step"])
    stub = SimpleNamespace(
        setup=lambda: SimpleNamespace(settings=SimpleNamespace(mode="online", base_url="")),
        login=lambda **_: False,
        init=lambda mode, **_: modes.append(mode) or wandb_run,
        Settings=dict,
    )
    monkeypatch.setitem(sys.modules, "wandb", stub)
    run = SyntheticRun(tmp_path)
    WandbCallback(run.directory, run.settings).on_step_end(make_step_row(1), run.summary)
    assert (modes, rows) == (["offline"], [1])
    assert "W&B logs offline (not logged in" in capsys.readouterr().err


def test_without_wandb_train_exits_before_reading_the_corpus(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(weights_and_biases, "find_spec", lambda name: None)
    assert main(["train", "--wandb", "--data", "missing", "--output-dir", str(tmp_path)]) == 2
    assert "pip install 'wandb>=" in capsys.readouterr().err
