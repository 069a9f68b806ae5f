import random
from collections import Counter, defaultdict

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_asr.config.data import DataSettings
from ray_asr.data.rows import SPLITS, Corpus, make_rows
from ray_asr.data.sources import CorpusSources
from ray_asr.data.splits import assign_splits
from tests.support.corpora import get_split_sizes, make_common_voice, read_manifest

SETTINGS = DataSettings()
DEFAULTS = {"speaker": "", "language": "es", "split": "", "start_sec": None, "end_sec": None}
seeds = st.integers(0, 2**32)
few_examples = settings(max_examples=10)


def make_table(clips, directory="/corpus"):
    columns = {name: [clip.get(name, value) for clip in clips] for name, value in DEFAULTS.items()}
    columns["path"] = [f"{directory}/{clip['file']}" for clip in clips]
    return make_rows(columns | {"text": [clip["text"] for clip in clips]})


def split_corpora(*tables):
    """Return each clip's split by its text, and the rule."""
    merged = CorpusSources([Corpus(table) for table in tables], {}).merge()
    rows, rule = assign_splits(merged.rows, SETTINGS)
    return dict(zip(rows["text"].to_pylist(), rows["split"].to_pylist(), strict=True)), str(rule)


def split_clips(clips):
    return split_corpora(make_table(clips))[0]


def make_speaker_clips(speaker, count, prefix="", **cells):
    names = [f"{prefix}{speaker} says {index}" for index in range(count)]
    return [{"file": f"{name}.wav", "text": name, "speaker": speaker} | cells for name in names]


def make_numbered_speakers(counts):
    return [clip for n, count in enumerate(counts) for clip in make_speaker_clips(f"s{n}", count)]


def make_excerpts(file, count, speakers=("",), duration_sec=5):
    return [
        {"file": file, "text": f"{file} part {index}", "speaker": speakers[index % len(speakers)]}
        | {"start_sec": index * duration_sec, "end_sec": (index + 1) * duration_sec}
        for index in range(count)
    ]


def make_mixed_clips(rng, group_count, languages=("es",)):
    """Speakers, calls between two speakers, recordings without speakers, and single sentences."""
    clips = []
    for _ in range(group_count):
        name, count = f"{rng.getrandbits(48):x}z", rng.randint(3, 8)
        group = rng.choice(
            [
                make_speaker_clips(name, count),
                make_excerpts(f"{name}.wav", count, (f"{name}a", f"{name}b", "")),
                make_excerpts(f"{name}/audio.wav", count),
                [{"file": f"{name}.wav", "text": name}],
            ]
        )
        clips += [clip | {"language": rng.choice(languages)} for clip in group]
    return clips


def get_splits_by(key, clips, splits):
    by_key = defaultdict(set)
    for clip in filter(lambda clip: clip.get(key), clips):
        by_key[clip[key]].add(splits[clip["text"]])
    return by_key


def is_disjoint_by(key, clips, splits):
    return all(len(names) == 1 for names in get_splits_by(key, clips, splits).values())


@few_examples
@given(seeds, st.integers(15, 60), st.sampled_from([("es",), ("es", "gl")]))
def test_no_speaker_or_recording_is_in_two_splits(seed, group_count, languages):
    clips = make_mixed_clips(random.Random(seed), group_count * len(languages), languages)
    splits = split_clips(clips)
    assert is_disjoint_by("speaker", clips, splits) and is_disjoint_by("file", clips, splits)
    assert set(splits.values()) == set(SPLITS)
    assert Counter(splits.values())["train"] >= 0.4 * len(clips)
    assert all({"train", "dev"} <= s for s in get_splits_by("language", clips, splits).values())


@few_examples
@given(seeds, st.integers(1, 30))
def test_splits_are_independent_of_row_order_corpus_boundaries_and_directory(seed, group_count):
    rng = random.Random(seed)
    clips = make_mixed_clips(rng, group_count, ("es", "gl"))
    shuffled, boundary = rng.sample(clips, len(clips)), rng.randint(0, len(clips))
    parts = [
        make_table(part, "s3://b/moved") for part in (shuffled[:boundary], shuffled[boundary:])
    ]
    assert split_corpora(*parts)[0] == split_clips(clips)


@few_examples
@given(seeds)
def test_no_clip_changes_its_split_when_a_corpus_of_many_groups_grows(seed):
    rng = random.Random(seed)
    clips = make_mixed_clips(rng, 150)
    speakers = sorted({clip["speaker"] for clip in clips if clip.get("speaker")})
    added = [clip for name in speakers[::3] for clip in make_speaker_clips(name, 2, "more ")]
    grown = split_clips(clips + added + make_mixed_clips(rng, 150))
    assert split_clips(clips).items() <= grown.items()


@few_examples
@given(st.integers(4, 25), st.integers(1, 40))
def test_no_clip_changes_its_split_when_numbered_speakers_are_added(count, added_count):
    before, after = (make_numbered_speakers([5] * n) for n in (count, count + added_count))
    assert split_clips(before).items() <= split_clips(after).items()


@pytest.mark.parametrize(
    ("clips", "unit"),
    [
        (make_numbered_speakers([5, 12, 12, 12]), "speaker"),
        (make_numbered_speakers([100]), "sentence"),
        (make_numbered_speakers([98, 1, 1]), "sentence"),
        (make_numbered_speakers([50, 50]), "sentence"),
        ([c for n in range(8) for c in make_excerpts(f"{n}.wav", 9)], "recording"),
        ([c for n in range(8) for c in make_excerpts(f"{n}.wav", 9, ("a", "b"))], "recording"),
        ([c for n in range(8) for c in make_excerpts(f"{n}.wav", 9, ("a", f"b{n}"))], "speaker"),
        (make_excerpts("talk.wav", 100), "time range"),
        (make_excerpts("talk.wav", 6), "clip"),
    ],
)
def test_the_strictest_unit_with_enough_groups_is_held_out(clips, unit, capsys):
    splits, rule = split_corpora(make_table(clips))
    assert rule == f"dev and test held out by {unit}"
    counts = Counter(splits.values())
    assert all(0.02 <= counts[name] / len(clips) <= 0.3 for name in ["dev", "test"])
    shares_speakers = bool(clips[0]["speaker"]) and unit != "speaker"
    assert ("Too few speakers" in capsys.readouterr().err) == shares_speakers


def test_a_single_recording_is_held_out_in_ranges_of_30_s():
    splits = list(split_clips(make_excerpts("talk.wav", 120)).values())
    assert all(len(set(splits[start : start + 6])) == 1 for start in range(0, 120, 6))
    assert Counter(splits) == {"train": 96, "dev": 12, "test": 12}


@pytest.mark.parametrize(("count", "expected"), [(1, 1), (2, 2), (3, 3)])
def test_a_tiny_corpus_keeps_a_clip_for_train(count, expected):
    assert set(split_clips(make_numbered_speakers([count])).values()) == set(SPLITS[:expected])


def test_a_speaker_takes_the_split_that_another_corpus_lists():
    listed = [c for name in SPLITS for c in make_speaker_clips(f"in {name}", 3, split=name)]
    unsplit = [c for name in SPLITS for c in make_speaker_clips(f"In {name}", 3, "more ")]
    others = make_numbered_speakers([3] * 10)
    splits, rule = split_corpora(make_table(listed), make_table(unsplit + others))
    assert [splits[clip["text"]] for clip in unsplit] == [clip["split"] for clip in listed]
    assert rule == "as the corpus lists them, and dev and test held out by speaker"


def test_a_single_speaker_with_a_listed_test_set_is_still_trained_on():
    clips = make_speaker_clips("ana", 50) + make_speaker_clips("ana", 5, "test ", split="test")
    assert Counter(split_clips(clips).values())["train"] > 30


def test_each_language_has_held_out_clips():
    clips = [clip | {"language": "es"} for clip in make_numbered_speakers([5] * 30)]
    clips += make_speaker_clips("ana", 20, language="gl")
    expected = {"es": set(SPLITS), "gl": set(SPLITS)}
    assert get_splits_by("language", clips, split_clips(clips)) == expected


def test_speaker_names_are_normalized_before_grouping():
    names = [name for n in range(10) for name in [f"Inés {n}", f"ine\u0301s {n}."]]
    clips = [clip for name in names for clip in make_speaker_clips(name, 1)]
    splits = list(split_clips(clips).values())
    assert splits[::2] == splits[1::2]
    assert set(splits) == set(SPLITS)


def test_a_held_out_split_stops_growing_at_2000_clips():
    names = pa.array(map(str, range(30_000)))
    rows = make_rows({"path": names, "text": names, "speaker": [f"s{n}" for n in range(300)] * 100})
    splits = Counter(assign_splits(rows, SETTINGS)[0]["split"].to_pylist())
    assert (splits["dev"], splits["test"]) == (2000, 2000)


def test_a_missing_dev_split_is_held_out_from_train_and_not_from_test(tmp_path):
    assert (
        read_manifest(make_common_voice(tmp_path, [{}] * 10)).split_rule
        == "as the corpus lists them"
    )
    (tmp_path / "dev.tsv").unlink()
    manifest = read_manifest(tmp_path)
    assert get_split_sizes(manifest) == [9, 1, 2]
    assert "train" in manifest.get_split("dev")["text"][0].as_py()
    assert manifest.split_rule == "as the corpus lists them, and dev held out by speaker"
