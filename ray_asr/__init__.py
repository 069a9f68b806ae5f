"""Fine-tune Whisper on Ray. Each command is a function here, with its flags as keywords."""

from ray_asr.api import (
    align,
    audit,
    compare,
    demo,
    doctor,
    evaluate,
    export,
    inspect,
    label,
    quantize,
    report,
    status,
    sweep,
    train,
    transcribe,
)
from ray_asr.common.errors import RayAsrError, UserError
from ray_asr.common.version import __version__

__all__ = ["RayAsrError", "UserError", "__version__", "compare", "demo", "doctor"]
__all__ += ["evaluate", "export", "inspect", "quantize", "report", "status", "sweep", "train"]
__all__ += ["align", "audit", "label", "transcribe"]
