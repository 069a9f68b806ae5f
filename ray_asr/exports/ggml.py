"""whisper.cpp's model file: a header, the mel filters, the tokens, then the tensors."""

import ctypes
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ray_asr.audio.features import get_mel_filters
from ray_asr.common.errors import UserError
from ray_asr.model.whisper import Whisper
from ray_asr.runs.export_metadata import GGML_FILE
from ray_asr.text.token_bytes import list_token_bytes


@dataclass(frozen=True)
class Encoding:
    tensor_type: int
    file_type: int = 0  # 2000 is added for quantized files: version 2 of ggml's blocks
    block_weights: int = 1
    block_bytes: int = 0


_MAGIC = 0x67676D6C
_SPECIAL_TOKEN_COUNT = 1608
_LARGE_V3_SIZES = 51866, 128  # its vocabulary has one more language
_F32 = Encoding(tensor_type=0)
_F16 = Encoding(tensor_type=1, file_type=1)
ENCODINGS = {
    "ggml-f16": _F16,
    "ggml-q8_0": Encoding(tensor_type=8, file_type=2007, block_weights=32, block_bytes=34),
    "ggml-q6_k": Encoding(tensor_type=14, file_type=2014, block_weights=256, block_bytes=210),
    "ggml-q4_0": Encoding(tensor_type=2, file_type=2002, block_weights=32, block_bytes=18),
}

# From Hugging Face's names to OpenAI's, applied in this order.
_RENAMES = [
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"embed_tokens", "token_embedding"),
    (r"\.layers\.", ".blocks."),
    (r"final_layer_norm", "mlp_ln"),
    (r"_layer_norm", "_ln"),
    (r"self_attn", "attn"),
    (r"encoder_attn", "cross_attn"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
]


def check_config(config: Any, format: str) -> None:
    """Raise UserError if whisper.cpp could not load a model of `config` in `format`."""
    width, block_size = config.d_model, ENCODINGS[format].block_weights
    if width % block_size:
        supported = [name for name in ENCODINGS if width % ENCODINGS[name].block_weights == 0]
        raise UserError(
            f"{format} quantizes weights in blocks of {block_size}, and this model's width, "
            f"{width}, is not a multiple of that. Use {' or '.join(supported)}."
        )
    # A multilingual model with one added token would pass for large-v3, which has 128 mel bins.
    is_large_v3 = (config.vocab_size, config.num_mel_bins) == _LARGE_V3_SIZES
    if not is_large_v3 and config.vocab_size - config.eos_token_id != _SPECIAL_TOKEN_COUNT:
        raise UserError(
            f"whisper.cpp derives the special tokens from the vocabulary's size, and this model's, "
            f"{config.vocab_size}, is not that of the original Whisper. Use an hf or ct2 format."
        )
    if {config.encoder_ffn_dim, config.decoder_ffn_dim} != {4 * width}:
        raise UserError("whisper.cpp requires ffn_dim = 4 * d_model. Use an hf or ct2 format.")


def write_model(whisper: Whisper, format: str, directory: Path) -> None:
    config, format_encoding = whisper.model.config, ENCODINGS[format]
    filters, vocabulary = get_mel_filters(config.num_mel_bins).T, whisper.vocabulary
    # whisper.cpp generates the special tokens itself.
    tokens = list_token_bytes(vocabulary.tokenizer_json, vocabulary.end_token)
    with (directory / GGML_FILE).open("wb") as file:
        file.write(_pack_ints(_MAGIC, config.vocab_size))
        file.write(_pack_ints(config.max_source_positions, config.d_model))
        file.write(_pack_ints(config.encoder_attention_heads, config.encoder_layers))
        file.write(_pack_ints(config.max_target_positions, config.d_model))
        file.write(_pack_ints(config.decoder_attention_heads, config.decoder_layers))
        file.write(_pack_ints(config.num_mel_bins, format_encoding.file_type))
        file.write(_pack_ints(*filters.shape) + filters.astype("<f4").tobytes())
        file.write(_pack_ints(len(tokens)) + b"".join(_pack_ints(len(t)) + t for t in tokens))
        for name, array, encoding in _iter_tensors(whisper, format_encoding):
            file.write(_pack_ints(array.ndim, len(name), encoding.tensor_type, *array.shape[::-1]))
            file.writelines([name.encode(), _encode_tensor(array, encoding)])
    # whisper.cpp needs neither file. They give ray-asr the vocabulary and `suppress_tokens`.
    (directory / "tokenizer.json").write_bytes(whisper.tokenizer_files["tokenizer.json"])
    whisper.model.generation_config.save_pretrained(directory)


def _pack_ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _iter_tensors(whisper: Whisper, main: Encoding) -> Iterator[tuple[str, np.ndarray, Encoding]]:
    """Matrices use the `main` encoding. Omits `proj_out`: whisper.cpp ties it to the embedding."""
    for name, tensor in whisper.model.model.state_dict().items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights = tensor.contiguous().numpy()
        if ".conv" in name:
            yield (name, weights, _F16) if weights.ndim == 3 else (name, weights[:, None], _F32)
        else:
            is_fp32 = weights.ndim == 1 or name.endswith("positional_embedding")
            yield name, weights, _F32 if is_fp32 else main


def _encode_tensor(weights: np.ndarray, encoding: Encoding) -> bytes:
    if not encoding.block_bytes:
        return weights.astype("<f2" if encoding is _F16 else "<f4").tobytes()
    import _pywhispercpp

    # ggml's own quantizer, which the bindings link but don't wrap.
    quantize = ctypes.CDLL(_pywhispercpp.__file__).ggml_quantize_chunk
    pointer, int64 = ctypes.c_void_p, ctypes.c_int64
    quantize.argtypes = [ctypes.c_int, pointer, pointer, int64, int64, int64, pointer]
    blocks = np.empty((weights.size // encoding.block_weights, encoding.block_bytes), np.uint8)
    quantize(encoding.tensor_type, weights.ctypes.data, blocks.ctypes.data, 0, *weights.shape, None)
    return blocks.tobytes()
