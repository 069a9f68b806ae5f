"""Creating the environment, choosing a torch build, and the contents of the wheel."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts import install
from tests.support.clusters import ROOT

UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize(
    ("capabilities", "requirement"),
    [
        ([6.1], "torch==2.14.1+cu126"),
        ([8.6, 6.1], "torch==2.14.1+cu126"),
        ([7.5, 9.0], "torch===2.16.0"),
    ],
)
def test_the_torch_build_runs_on_the_oldest_gpu(capabilities, requirement):
    assert install.get_torch_arguments(install.select_build(capabilities))[0] == requirement


def test_an_unavailable_python_version_prints_its_install_command(tmp_path):
    (tmp_path / ".python-version").write_text("3.99\n")
    environment = {"PATH": f"{UV.parent}:/usr/bin:/bin", "UV_PYTHON_DOWNLOADS": "never"}
    command = [shutil.which("sh"), ROOT / "scripts/create_venv.sh"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].endswith(" install 3.99")
    assert not (tmp_path / ".venv").exists()


def test_the_wheel_contains_every_file_of_the_package(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    files = [file for file in (ROOT / "ray_asr").rglob("*") if file.is_file()]
    expected = {str(file.relative_to(ROOT)) for file in files if file.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("ray_asr/")} == expected
