from ray_asr.data.clips import Clip
from ray_asr.evaluation.samples import compute_token_limits


def test_token_limit_scales_with_duration_and_token_rate(vocabulary):
    texts = {"es": "Mañana lloverá en el sur.", "te": "రేపు దక్షిణాన వర్షం పడుతుంది."}
    token_limits = {}
    for language, text in texts.items():
        token_count = len(vocabulary.encode([text])[0])
        clips = [Clip("", text, 2, language), Clip("", text, 6, language)]
        short_limit, long_limit = compute_token_limits(clips, [token_count] * 2)
        assert 2 * token_count < short_limit < long_limit
        token_limits[language] = short_limit
    assert token_limits["te"] > 3 * token_limits["es"]
