import pytest

import ray_asr
from ray_asr.cli import main
from tests.support.synthetic_runs import REFERENCE, SyntheticRun, make_step_row


def make_run(directory, hypothesis, settings="", **options):
    run = SyntheticRun(directory, **options)
    (run.directory / "config.yaml").write(f"output_dir: {directory}\nseed: 0\n{settings}")
    run.add_log_entries(*map(make_step_row, range(1, 11)))
    run.add_validation(0, "uno")
    run.add_validation(10, hypothesis)
    run.finish()
    return str(directory)


def test_runs_are_compared_on_their_common_clips(tmp_path, capsys):
    runs = [
        make_run(tmp_path / "first", "uno dos", "lr_muon: 0.001"),
        make_run(tmp_path / "<b>second", REFERENCE, "lr_muon: 0.002", texts=[REFERENCE] * 8),
        make_run(tmp_path / "other", "uno", texts=["uno cinco"] * 3),
    ]
    comparison = ray_asr.compare(runs)
    assert comparison.settings == {"lr_muon": [0.001, 0.002, None]}
    second, other = comparison.differences.values()
    assert (second.clips, second.value, other) == (8, -0.5, None)

    page = tmp_path / "page.html"
    assert main(["compare", *runs, "--output", str(page)]) == 0
    output, html = capsys.readouterr().out, page.read_text()
    assert "-0.5000 to -0.5000  better" in output and "no validation clips in common" in output
    assert html.count("<polyline") == 9 and "&lt;b&gt;second" in html and "<b>second" not in html
    with pytest.raises(ray_asr.UserError, match="exists"):
        ray_asr.compare(runs, output=page)


def test_runs_of_one_name_and_without_validations_are_listed_by_path(tmp_path):
    runs = [str(SyntheticRun(tmp_path / name / "run").directory.root) for name in "ab"]
    assert list(ray_asr.compare(runs, output=tmp_path / "page.html").histories) == runs
