from ray_asr.cli import main
from tests.support.synthetic_runs import SyntheticRun


def test_a_run_with_no_steps_gets_a_report_without_credentials(tmp_path, capsys):
    run = SyntheticRun(tmp_path)
    (run.directory / "config.yaml").write("data: [s3://key:hunter2@bucket/es]")
    assert main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'report.html'}\n"
    page = (tmp_path / "report.html").read_text()
    assert "Nothing to compare" in page and "s3://bucket/es" in page and "hunter2" not in page


def test_an_insignificant_improvement_is_not_reported_as_better(tmp_path):
    run = SyntheticRun(tmp_path, ["你好"] * 12, language="zh")
    run.add_validation(0, ["你"] * 3 + ["你好"] * 9)
    run.add_validation(10, ["你好"] * 10 + ["你"] * 2)
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "No clear change" in page and "CER by group" in page and "<del>好</del>" in page
