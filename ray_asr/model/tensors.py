"""Named tensors and their safetensors files. Imports torch lazily."""

import errno
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

type Tensors = dict[str, Tensor]


def save_tensors(tensors: Tensors, file: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        save_file(tensors, file, metadata={"format": "pt"})
    except SafetensorError as error:
        match = re.search(r"os error (\d+)", str(error))
        error_number = int(match[1]) if match else errno.EIO
        raise OSError(error_number, os.strerror(error_number), str(file)) from error
