import csv

import pytest

import ray_asr
from ray_asr import UserError
from ray_asr.cli import main
from ray_asr.commands.demo import DEMO_CORPUS
from ray_asr.config.base import format_flag

CORPUS = str(DEMO_CORPUS)


def test_a_directory_with_other_files_is_not_modified(random_whisper, tmp_path):
    (tmp_path / "results.csv").write_text("user data")
    with pytest.raises(UserError, match="contains other files"):
        ray_asr.quantize(random_whisper, data=CORPUS, output_dir=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


@pytest.mark.ray
@pytest.mark.usefixtures("embedded_ray")
def test_a_study_measures_saved_models_explains_failures_and_resumes(
    make_random_whisper, random_whisper, tmp_path, capsys
):
    # d_model is too small for Q6_K (checked up front) and for HQQ's groups (fails in the trial).
    model = str(make_random_whisper(d_model=20, encoder_ffn_dim=80, decoder_ffn_dim=80))
    settings = {"data": CORPUS, "output_dir": tmp_path, "max_clips": 2, "device": "cpu"}
    methods = ["hqq-int4", "ggml-q6_k", "quanto-static-int8"]
    results = ray_asr.quantize(model, method=methods, wer_budget=1, **settings)
    rows = {row.method: row for row in results.rows}
    assert "blocks of 256" in rows["ggml-q6_k"].reason
    assert "group_size" in rows["hqq-int4"].reason
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == ["fp32", methods[2]]
    static = rows["quanto-static-int8"]
    assert min(static.rtf, static.size_mb, static.peak_memory_mb) > 0
    evaluation = ray_asr.evaluate(tmp_path / "models" / static.method, data=CORPUS, max_clips=2)
    assert evaluation.cer == static.error_rates["clean"].cer

    with pytest.raises(UserError, match="differs in: the clean clips, `seed`"):
        ray_asr.quantize(model, seed=1, **settings)
    with pytest.raises(UserError, match="differs in: the model's weights"):
        ray_asr.quantize(random_whisper, **settings)

    flags = [word for key, value in settings.items() for word in (format_flag(key), str(value))]
    assert main(["quantize", model, *flags, "--method", "ct2-int8"]) == 0
    assert "smallest       ct2-int8" in capsys.readouterr().out
    with (tmp_path / "results.csv").open() as file:
        table = {row["method"]: row for row in csv.DictReader(file)}
    assert set(table) == {"fp32", "ct2-int8", *methods}
    assert float(table["fp32"]["rtf"]) == round(rows["fp32"].rtf, 5)  # not measured again
    assert (tmp_path / "results.png").stat().st_size > 10_000
