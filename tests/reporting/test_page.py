"""The report, rendered in a browser."""

import pyarrow as pa
import pytest

import ray_asr
from ray_asr.data.rows import set_column
from ray_asr.reporting.page import render_report
from ray_asr.runs.history import RunHistory
from ray_asr.runs.logs import Event
from ray_asr.runs.validation_clips import read_validation_clips, write_validation_clips
from tests.support.browser import launch_chromium
from tests.support.synthetic_runs import DEMO_CORPUS, REFERENCE, SyntheticRun, make_step_row

MARKUP = '<img src=x onerror="document.title=1"></bdi><script>x()</script>&amp;'


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def open_report(browser):
    page, unexpected = browser.new_page(), []
    page.on("console", lambda message: unexpected.append(message.text))
    local_schemes = ("data:", "file:")
    page.on("request", lambda r: r.url.startswith(local_schemes) or unexpected.append(r.url))

    def load_report(run, **settings):
        page.goto(f"file://{ray_asr.report(str(run.directory.root), **settings)}")
        return page

    yield load_report
    page.close()
    assert unexpected == []


def test_monitored_clips_have_their_own_row_and_do_not_change_the_headline(tmp_path):
    run = SyntheticRun(tmp_path, [REFERENCE] * 24, corpus=["news"] * 12 + ["calls"] * 12)
    clips = read_validation_clips(run.directory)
    weights = pa.array([1.0] * 12 + [0.0] * 12)
    write_validation_clips(run.directory, set_column(clips, "weight", weights))
    run.add_validation(0, ["uno dos tres"] * 12 + [REFERENCE] * 12)
    run.add_validation(10, [REFERENCE] * 12 + [""] * 12)
    html = render_report(RunHistory.read(run.directory))
    assert "Better than the base model" in html and "The corpus calls got worse" in html


def test_report_shows_the_verdict_curves_groups_clips_and_time(tmp_path, open_report):
    run = SyntheticRun(tmp_path, accent=["Chile"] * 8 + ["Andino"] * 4, age=["twenties"] * 12)
    run.add_log_entries(*(make_step_row(step, spike_tier=int(step == 7)) for step in range(1, 41)))
    run.add_log_entries(
        Event("dropped_batch", 20, 20, "Dropped."), Event("rollback", 20, 21, "Rolled back.")
    )
    run.add_validation(0, "uno dos", loss=2)
    run.add_validation(40, [REFERENCE] * 9 + ["uno dos tres cinco"] * 2 + ["uno sos tres"], loss=1)
    run.summary.seconds = {"gradients": 60.0, "data_wait": 5.0, "optimizer": 15.0}
    run.finish()
    page = open_report(run)
    verdict = page.inner_text("#verdict")
    for expected in ("Better than the base model", "0.5000", "0.0833", "−0.4167", "95% CI"):
        assert expected in verdict
    assert page.locator(".warning").count() == 0
    norm = page.locator("figure", has_text="Gradient norm")
    assert norm.locator(".spike title").all_text_contents() == ["step 7: 1"]
    assert norm.locator("line.rollback").count() == norm.locator("line.dropped").count() == 1
    cells = page.inner_text("#by-accent tr:nth-child(3)").split()
    assert cells == ["Andino", "4", "0.5000", "0.2500"]
    assert "Deletions" in page.inner_text("#edits")
    assert page.locator("#groups h3").all_inner_texts() == ["Accent", "Age", "Duration"]
    worst = page.locator(".clip").first
    assert page.locator(".clip").count() == 3
    assert worst.locator("del").all_inner_texts() == ["dos", "cuatro"]
    assert worst.locator("ins").all_inner_texts() == ["sos"]
    worst.click()  # the autoplay policy requires a user gesture
    assert 1 < worst.locator("audio").evaluate("a => a.play().then(() => a.duration)") < 10
    assert "75.0%" in page.inner_text("#time tr:nth-child(2)")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize("embed_audio", [False, True])
def test_audio_is_embedded_only_on_request(tmp_path, open_report, embed_audio):
    recording = (DEMO_CORPUS / "clips/demo_es_041.mp3").copy(tmp_path / "a #1.mp3")
    run = SyntheticRun(tmp_path, [REFERENCE], path=[f"{recording}#t=0.5,1.5"])
    run.add_validation(0, "uno")
    page = open_report(run, embed_audio=embed_audio)
    assert ("base64" in page.content()) == embed_audio
    play = "a => a.play().then(() => new Promise(f => a.onpause = () => f(a.played.start(0))))"
    page.click(".clip b")
    start_sec = page.locator("audio").evaluate(play)
    assert start_sec == pytest.approx(0 if embed_audio else 0.5)


def test_markup_is_escaped_and_missing_audio_is_reported(tmp_path, open_report):
    run = SyntheticRun(tmp_path / "<i>", [MARKUP], path=["/moved/<img>.mp3"], accent=[MARKUP])
    run.add_log_entries(make_step_row(1), Event("rollback", 1, 1, MARKUP))
    run.add_validation(0, MARKUP + " a b")
    run.add_validation(1, MARKUP + " a")
    run.finish("failed", MARKUP)
    page = open_report(run)
    assert page.locator("img, script, i, audio").count() == 0
    assert page.inner_text(".reference") == MARKUP
    assert page.inner_text(".hypothesis") == MARKUP + " a"
    assert MARKUP in page.inner_text("#by-accent")
    assert "Too few validation clips" in page.inner_text("#verdict")
    assert "The audio can't be read" in page.inner_text(".clip")


def test_report_is_green_only_after_a_regression_check_without_regressions(tmp_path, open_report):
    run = SyntheticRun(tmp_path)
    run.add_validation(0, "uno dos", loss=2)
    run.add_validation(40, REFERENCE)
    run.add_regression_check(0, no_speech=0.8, punctuation=1)
    page = open_report(run)
    assert "not checked for regressions" in page.inner_text("#verdict.caution")
    assert "step 40, has not been checked" in page.inner_text("#regressions")

    run.add_regression_check(40, no_speech=0.78, punctuation=1)
    assert open_report(run).inner_text("#verdict.good h2") == "Better than the base model"

    run.add_regression_check(40, no_speech=0.78, punctuation=0)
    assert "with regressions" in open_report(run).inner_text("#verdict.caution")
    assert "Punctuation regressed from 100% to 0% at step 40" in page.inner_text(".warning")
    assert page.locator("#regressions td.number").all_inner_texts() == ["80%", "78%", "100%", "0%"]
    assert "Without your own audio" in page.inner_text("#regressions")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_report_warns_when_the_loss_falls_and_the_wer_rises(tmp_path, open_report):
    run = SyntheticRun(tmp_path)
    run.add_validation(0, "uno dos tres", loss=1.5)
    run.add_validation(40, REFERENCE * 9, loss=0.2)
    page = open_report(run)
    assert "Worse than the base model" in page.inner_text("#verdict")
    assert "Loss and WER diverge" in page.inner_text(".warning")
    assert page.inner_text("#state").startswith("Interrupted")
