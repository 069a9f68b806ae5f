"""Private Ray APIs appear only in ray_compat.py. These tests parse the source and import no Ray."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "ray_asr"
RAY_COMPAT = PACKAGE / "cluster/ray_compat.py"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def find_private_ray_names(source):
    """Dotted names under `ray` with a private component, whether imported or accessed."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
    return {
        name for name in names if name.startswith("ray.") and any(map(is_private, name.split(".")))
    }


def find_foreign_private_attributes(source):
    """Private attributes that `source` reads but never defines, such as `actor._actor_id`."""
    read, defined = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            (defined if isinstance(node.ctx, ast.Store) else read).add(node.attr)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            defined.add(node.name)
    return set(filter(is_private, read - defined - {"_exit"}))


@pytest.mark.parametrize(
    ("find_names", "pattern"),
    [(find_private_ray_names, "**/*.py"), (find_foreign_private_attributes, "cluster/*.py")],
)
def test_only_ray_compat_uses_private_ray_apis(find_names, pattern):
    uses = {
        file: names for file in PACKAGE.glob(pattern) if (names := find_names(file.read_text()))
    }
    assert uses.pop(RAY_COMPAT)
    assert uses == {}


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.state",
        "from ray import _raylet",
        "from ray.data._internal.execution import execution_callback",
        "from ray.train.torch.config import _TorchBackend",
        "ray._private.utils.get_num_cpus()",
    ],
)
def test_every_form_of_reference_is_detected(source):
    assert find_private_ray_names(source)
