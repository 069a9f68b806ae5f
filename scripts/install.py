"""Install ray-asr and the torch build for this machine into this environment: install.py [BUILD]"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_TORCH_VERSION = "2.16.0"
_CU126_TORCH_VERSION = "2.14.1"  # the last release with a cu126 build
_MIN_DEFAULT_BUILD_CAPABILITY = 7.5


def select_build(capabilities: list[float]) -> str:
    if not capabilities:
        return "cpu" if sys.platform == "linux" else "default"
    return "cu126" if min(capabilities) < _MIN_DEFAULT_BUILD_CAPABILITY else "default"


def get_gpu_capabilities() -> list[float]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    output = subprocess.run(query, capture_output=True, text=True).stdout
    capabilities = [float(match) for match in re.findall(r"^\d+\.\d+$", output, re.MULTILINE)]
    # A driver that rejects the compute_cap field is also too old for the default build.
    return capabilities or ([0.0] if "compute_cap" in output else [])


def get_torch_arguments(build: str) -> list[str]:
    """The `uv pip install` arguments that select `build`."""
    version = _CU126_TORCH_VERSION if build == "cu126" else _TORCH_VERSION
    if build == "default":
        # === excludes local versions, so that an installed +cpu build does not satisfy it.
        return [f"torch==={version}"]
    return [f"torch=={version}+{build}", f"--torch-backend={build}"]


def run_uv_install(*arguments: str, probe: bool = False) -> bool:
    """With `probe`, only resolve `arguments`: silently, and without retrying a failed request."""
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs"]
    command += ["--python", sys.executable, *arguments, *(["--dry-run"] if probe else [])]
    environment = os.environ | ({"UV_HTTP_RETRIES": "0"} if probe else {})
    return subprocess.run(command, cwd=_ROOT, env=environment, capture_output=probe).returncode == 0


def main(build: str = "auto") -> None:
    if build == "auto":
        build = select_build(get_gpu_capabilities())
    # The CPU build only saves gigabytes of download. The default build also runs on a CPU.
    if build == "cpu" and not run_uv_install("--no-deps", *get_torch_arguments(build), probe=True):
        build = "default"
    print(f"Installing ray-asr with torch's {build} build.", flush=True)
    # Under PYTHONDONTWRITEBYTECODE, every process would otherwise compile torch at import.
    project = ["--compile-bytecode", "--constraint", "constraints.txt", "--editable", ".[test]"]
    if not run_uv_install(*project, *get_torch_arguments(build)):
        sys.exit(f"Error: could not install ray-asr with torch's {build} build. See above.")


if __name__ == "__main__":
    main(*sys.argv[1:])
