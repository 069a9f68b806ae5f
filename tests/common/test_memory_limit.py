import psutil
import pytest

from ray_asr.common.memory import get_memory_limit


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "4096"}, 4096),
        ("0::/job/step", {"job/memory.max": "99", "job/step/memory.max": "max"}, 99),
        ("3:cpu,cpuacct:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "512"}, 512),
        ("0::/user.slice", {"user.slice/memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_the_lowest_limit_of_the_cgroup_and_its_ancestors_applies(
    tmp_path, membership, files, expected
):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert get_memory_limit(tmp_path) == expected
