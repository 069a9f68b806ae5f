import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from ray_asr.exports.model_card import read_provenance, render_model_card
from ray_asr.runs.export_metadata import ExportMetadata
from tests.support.checkpoint_runs import make_run

METADATA = ExportMetadata("ct2-int8", "es")


@pytest.fixture(scope="module")
def run_directory(random_whisper, tmp_path_factory):
    config = """
data: ["/home/ana/cv-corpus-26.0/es", "s3://key:secret@bucket/`<b>x`\\n# y?region=here"]
address: 10.0.0.7:6379
output_dir: /home/ana/run
detect_anomaly: true
rolling_keep: 2
accent: ["chile\\n\\n<script>"]
"""
    return make_run(tmp_path_factory.mktemp("run"), random_whisper, config=config)


def test_card_lists_data_settings_scores_and_usage(run_directory):
    card = render_model_card(METADATA, read_provenance(str(run_directory)))
    header = yaml.safe_load(card.split("---")[1])
    assert (header["base_model"], header["language"]) == ("openai/whisper-tiny", "es")
    for expected in [
        "(step 30)",
        "cv-corpus-26.0/es",
        "max_steps: 30",
        "| 30 | 0.0333 |",
        "0.9000",
    ]:
        assert expected in card
    assert 'model.transcribe(audio, language="es"' in card


def test_checkpoint_card_lists_its_own_scores_not_the_best_checkpoints(run_directory):
    checkpoint = run_directory / "checkpoints" / "best_step-0000010"
    card = render_model_card(METADATA, read_provenance(str(checkpoint)))
    assert "| 10 | 0.1000 |" in card
    assert "| 30 |" not in card


def test_card_omits_paths_addresses_and_credentials_and_escapes_html(run_directory):
    card = render_model_card(METADATA, read_provenance(str(run_directory)))
    for private in ["/home/ana", "secret", "10.0.0.7", "region"]:
        assert private not in card
    html = MarkdownIt().render(card)
    assert "&lt;script&gt;" in html
    assert "<script>" not in html and "<b>" not in html


def test_card_has_no_scores_for_a_model_outside_a_run(random_whisper):
    card = render_model_card(METADATA, read_provenance(str(random_whisper)))
    assert "Scores" not in card and "fine-tuned" not in card


def test_the_hub_parses_the_cards_license_and_results(run_directory):
    text = render_model_card(METADATA, read_provenance(str(run_directory)))
    data = ModelCard(text).data
    assert data.license == "apache-2.0"
    assert (data.eval_results[0].metric_type, data.eval_results[0].metric_value) == ("wer", 0.0333)
    assert "detect_anomaly" not in text and "rolling_keep" not in text
