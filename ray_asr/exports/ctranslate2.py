"""Export for faster-whisper, through CTranslate2's own converter."""

import json
import re
from pathlib import Path
from typing import Any

from ray_asr.common.storage import StoragePath
from ray_asr.model.whisper import Whisper

_QUANTIZATIONS = {"ct2-int8": "int8", "ct2-fp16": "float16"}
# Without the first two, faster-whisper assumes 80 mels and downloads whisper-tiny's tokenizer.
_COPY_FILES = ["preprocessor_config.json", "tokenizer.json", "generation_config.json"]


def _drop_invalid_alignment_heads(file: Path, config: Any) -> None:
    """A distilled model often lists its teacher's `alignment_heads`, which crash word timestamps.

    Without the key, the converter uses the heads of the later decoder layers.
    """
    generation_config = json.loads(file.read_bytes())
    heads = generation_config.pop("alignment_heads", None)
    layer_count, head_count = config.decoder_layers, config.decoder_attention_heads
    if heads and all(layer < layer_count and head < head_count for layer, head in heads):
        generation_config["alignment_heads"] = heads
    file.write_text(json.dumps(generation_config, indent=2))


def _hide_allowed_symbols(file: Path, suppressed: list[int]) -> None:
    """Make faster-whisper's default, `suppress_tokens=[-1]`, suppress only `suppressed`.

    It ignores the model's list, and instead encodes each of its symbols with the tokenizer in
    `file`. So the tokenizer replaces a text that is exactly one allowed symbol by a NUL.
    """
    from faster_whisper.tokenizer import Tokenizer as WhisperTokenizer
    from tokenizers import Regex, Tokenizer, normalizers

    tokenizer, first_tokens = Tokenizer.from_file(str(file)), {}

    class RecordingTokenizer(WhisperTokenizer):
        def encode(self, text: str) -> list[int]:
            first_tokens[text] = (tokens := super().encode(text))[0]
            return tokens

    allowed = set(RecordingTokenizer(tokenizer, False).non_speech_tokens) - set(suppressed)
    if symbols := [re.escape(text) for text, token in first_tokens.items() if token in allowed]:
        replacement = normalizers.Replace(Regex(rf"\A(?:{'|'.join(symbols)})\z"), "\0")
        steps = [replacement, *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.save(str(file))


def write_model(whisper: Whisper, format: str, directory: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    # Convert a saved copy, because the converter scales the weights in place.
    copy = StoragePath.parse(directory).make_partial_path()
    try:
        whisper.save(source := Path(copy.path))
        _drop_invalid_alignment_heads(source / "generation_config.json", whisper.model.config)
        suppressed = whisper.model.generation_config.suppress_tokens or []
        _hide_allowed_symbols(source / "tokenizer.json", suppressed)
        converter = TransformersConverter(copy.path, copy_files=_COPY_FILES)
        converter.convert(str(directory), quantization=_QUANTIZATIONS[format], force=True)
    finally:
        copy.remove()
