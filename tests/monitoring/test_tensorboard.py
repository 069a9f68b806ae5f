import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray

from ray_asr.monitoring.tensorboard import TensorBoardCallback
from ray_asr.runs.logs import Event
from tests.support.synthetic_runs import SyntheticRun, make_step_row


def read_tag(directory, tag):
    """The values of `tag` by step, as TensorBoard's own reader loads them."""
    events = EventAccumulator(str(directory), tensor_size_guidance={"scalars": 0, "text": 0})
    events.Reload()
    return {event.step: make_ndarray(event.tensor_proto) for event in events.Tensors(tag)}


def test_scalars_contain_every_step_once_after_a_rollback_and_a_resume(tmp_path):
    run = SyntheticRun(tmp_path)
    first, second = TensorBoardCallback(run.directory), TensorBoardCallback(run.directory)
    for step, loss in [(1, 1), (2, 1), (3, 9), (4, 9)]:
        first.on_step_end(make_step_row(step, loss=loss), run.summary)
    first.on_validation_end(run.add_validation(2, "uno dos"), run.summary)
    first.on_event(Event("rollback", 4, 5, "Rolled back to step 2."))
    for step, loss in [(3, 2), (4, 8), (5, 8), (6, 8)]:
        first.on_step_end(make_step_row(step, loss=loss), run.summary)
    first.on_train_end(run.summary)
    second.on_step_end(make_step_row(4, loss=3), run.summary)
    second.on_train_end(run.summary)
    log_directory = tmp_path / "tensorboard"
    assert read_tag(log_directory / "train", "train/loss") == {1: 1, 2: 1, 3: 2, 4: 3}
    assert read_tag(log_directory / "train", "speed/speech_per_sec")[1] == 30
    assert read_tag(log_directory / "validation", "validation/wer") == {2: 0.5}
    assert b"Rolled back" in read_tag(log_directory / "events", "rollback/text_summary")[4].item()


def test_clip_text_is_escaped_and_missing_audio_is_omitted(tmp_path):
    paths = [SyntheticRun(tmp_path / "other").paths[0], str(tmp_path / "moved.mp3")]
    run = SyntheticRun(tmp_path / "run", ["*uno*", "dos"], path=paths)
    callback = TensorBoardCallback(run.directory)
    callback.on_validation_end(run.add_validation(10, ["<b>una</b>\n# y", "dos"]), run.summary)
    callback.on_train_end(run.summary)
    directory = tmp_path / "run" / "tensorboard" / "validation"
    text = read_tag(directory, "clip_1/text_summary")[10]
    html = text_array_to_html(text, enable_markdown=True)
    assert "Reference: *uno*" in html and "Hypothesis: &lt;b&gt;una&lt;/b&gt; # y" in html
    assert read_tag(directory, "clip_1")[10].flat[0].startswith(b"RIFF")
    assert read_tag(directory, "clip_2/text_summary")
    with pytest.raises(KeyError):
        read_tag(directory, "clip_2")


def test_event_files_are_uploaded_to_s3(s3_bucket):
    run = SyntheticRun(f"{s3_bucket}/run")
    callback = TensorBoardCallback(run.directory, log_every=2)
    for step in (1, 2):
        callback.on_step_end(make_step_row(step), run.summary)
    callback.on_train_end(run.summary)
    with (run.directory / "tensorboard/train").open_local() as directory:
        assert read_tag(directory, "train/loss") == {2: 1}
