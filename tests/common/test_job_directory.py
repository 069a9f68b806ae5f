import pytest

from ray_asr.cli import main


@pytest.mark.parametrize(
    "command",
    [
        "train --data corpus",
        "train --data corpus --output-dir runs/es",
        "export whisper-tiny --format hf-fp32 --output-dir .",
        "quantize whisper-tiny --data corpus --output-dir study",
        "evaluate whisper-tiny --data corpus --hypotheses hypotheses.csv",
    ],
)
def test_output_in_a_jobs_working_directory_is_rejected(command, tmp_path, monkeypatch, capsys):
    working_directory = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0123"
    working_directory.mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    assert main(command.split()) == 2
    assert "temporary copy that Ray deletes" in capsys.readouterr().err
    assert not list(working_directory.iterdir())
