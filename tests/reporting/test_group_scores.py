import pyarrow as pa

from ray_asr.data.rows import set_column
from ray_asr.reporting import page
from ray_asr.reporting.group_scores import compare_groups, format_group_scores
from ray_asr.runs.history import RunHistory
from ray_asr.runs.validation_clips import read_validation_clips, write_validation_clips
from tests.support.synthetic_runs import REFERENCE, SyntheticRun


def test_a_corpus_that_got_worse_is_named_although_the_pooled_rate_fell(tmp_path):
    run = SyntheticRun(tmp_path, [REFERENCE] * 24, corpus=["<b>news"] * 12 + ["talks"] * 12)
    languages = pa.array(["es"] * 12 + ["ja"] * 12)
    clips = set_column(read_validation_clips(run.directory), "language", languages)
    write_validation_clips(run.directory, clips)
    run.add_validation(0, [REFERENCE] * 12 + [""] * 12)
    run.add_validation(10, ["uno dos tres"] * 12 + [REFERENCE] * 12)
    history = RunHistory.read(run.directory)
    assert history.best_trained.wer < history.base.wer
    comparison = compare_groups(history)
    changes = [(c.name, c.metric, c.base_rate, c.best_rate, c.is_worse) for c in comparison.changes]
    assert changes == [
        ("<b>news", "wer", 0, 0.25, True),
        ("talks", "cer", 1, 0, False),
        ("es", "wer", 0, 0.25, True),
        ("ja", "cer", 1, 0, False),
    ]
    [warning] = comparison.warnings
    assert "corpus <b>news got worse: its WER rose from 0.0000 to 0.2500 at step 10" in warning
    assert warning in (text := format_group_scores(history)) and "+0.2500" in text
    fragment = page.load_template("group_scores.html.jinja")
    html = fragment.render(group_scores=comparison)
    assert "&lt;b&gt;news got worse" in html and "+0.2500" in html and "<b>news" not in html


def test_one_corpus_in_one_language_has_no_group_scores(tmp_path):
    run = SyntheticRun(tmp_path)
    for step in (0, 10):
        run.add_validation(step, REFERENCE)
    assert format_group_scores(RunHistory.read(run.directory)) == ""
