import pytest

from ray_asr.data.corpus_names import name_corpora


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["/cv/fa/", "/cv/en.tar.gz", "/cv/corpus-17.0"], ["fa", "en", "corpus-17.0"]),
        (["/a/b/train.csv", "/a/c/train.tsv", "/a/dev.csv"], ["b-train", "c-train", "dev"]),
        (["s3://bucket/my calls?region=x", "owner/speech:de@main"], ["my-calls", "speech-de"]),
        (["/cv/fa", "/cv/fa", "/=1+1"], ["fa", "fa-2", "1-1"]),
    ],
)
def test_names_are_short_unique_and_safe_as_column_names(sources, expected):
    assert name_corpora(sources) == expected
