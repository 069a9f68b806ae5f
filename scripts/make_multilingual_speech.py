"""Generate the synthetic speech in ray_asr/data/multilingual_speech. It needs espeak-ng.

python scripts/make_multilingual_speech.py
"""

import io
import random
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ray_asr.audio.decoding import SAMPLE_RATE
from ray_asr.data.distillation_audio import MULTILINGUAL_SPEECH

SENTENCES = Path(__file__).with_name("language_sentences.tsv")
VARIANTS = ["m1", "m2", "m3", "m4", "m7"], ["f1", "f2", "f3", "f5"]  # one of each per sentence
COMPRESSION_LEVEL = 0.97  # about 14 kbit/s


def synthesize_speech(sentence: str, voice: str, speed_wpm: int) -> np.ndarray:
    command = ["espeak-ng", "-v", voice, "-s", str(speed_wpm), "-z", "--stdout"]
    wav = subprocess.run(command, input=sentence.encode(), capture_output=True, check=True)
    samples, sample_rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    return 0.7 * soxr.resample(samples, sample_rate, SAMPLE_RATE) / np.abs(samples).max()


def main() -> None:
    rng, recordings = random.Random(0), defaultdict(list)
    for line in SENTENCES.read_text("utf-8").splitlines()[1:]:
        language, voice, sentence = line.split("\t")
        for variants in VARIANTS:
            variant, speed_wpm = f"{voice}+{rng.choice(variants)}", rng.randint(150, 190)
            recordings[language].append(synthesize_speech(sentence, variant, speed_wpm))
    for language, parts in recordings.items():
        file, audio = MULTILINGUAL_SPEECH / f"{language}.ogg", np.concatenate(parts)
        soundfile.write(file, audio, SAMPLE_RATE, "OPUS", compression_level=COMPRESSION_LEVEL)


if __name__ == "__main__":
    main()
