import numpy as np
import pyarrow as pa

from ray_asr.audio.features import MIN_FRAMES, get_mel_filters
from ray_asr.data.calibration import load_calibration_windows
from ray_asr.data.rows import set_column
from tests.support.local_runs import get_demo_calibration_windows, get_demo_manifest


def test_calibration_windows_contain_speech_and_only_padding_after_min_frames():
    assert len({window.mel.tobytes() for window in get_demo_calibration_windows()}) == 4
    for window in get_demo_calibration_windows():
        speech, padding = np.split(window.mel, [2 * MIN_FRAMES], axis=1)
        assert np.ptp(speech) > 1
        assert np.ptp(padding) == 0


def test_unreadable_clips_are_skipped(tmp_path):
    clips = get_demo_manifest().get_split("train").slice(0, 9)
    missing = str(tmp_path / "missing.mp3")
    for readable_count, expected in [(2, 2), (0, 1)]:
        paths = clips["path"].to_pylist()[:readable_count] + [missing] * (9 - readable_count)
        modified = set_column(clips, "recording_id", pa.array(paths))
        assert len(load_calibration_windows(modified, get_mel_filters(80))) == expected
