"""The optional library that each format family needs, and its install command."""

from importlib.util import find_spec

from ray_asr.common.errors import UserError
from ray_asr.common.imports import reveal_module

# The module name and the requirement, with the version bounds of the extras in pyproject.toml.
LIBRARIES = {
    "ggml": ("pywhispercpp", "pywhispercpp>=1.5.1,<1.6"),
    "ct2": ("faster_whisper", "faster-whisper>=1.2,<2"),
    "quanto": ("optimum.quanto", "optimum-quanto>=0.2.7,<0.3"),
    "hqq": ("hqq", "hqq>=0.2.8,<0.3"),
    "bnb": ("bitsandbytes", "bitsandbytes>=0.51,<0.52"),
}


def get_format_family(format: str) -> str:
    """hf, ggml, ct2, or the library that quantized a PyTorch model."""
    return format.partition("-")[0]


def check_libraries(*formats: str) -> None:
    """Raise UserError if a format's library is not installed. Does not import the libraries."""
    missing = {}
    for format in formats:
        module, requirement = LIBRARIES.get(get_format_family(format), ("", ""))
        reveal_module(module)
        if module and not (find_spec(module.partition(".")[0]) and find_spec(module)):
            missing[format] = f"'{requirement}'"
    if missing:
        raise UserError(
            f"The library for {', '.join(missing)} is not installed. "
            f"Run: pip install {' '.join(dict.fromkeys(missing.values()))}"
        )
