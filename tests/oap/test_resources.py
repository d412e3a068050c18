import pytest

from oap.resources import MIB, memory_limit

V2 = {"proc/self/cgroup": "0::/pod/box\n", "sys/fs/cgroup/pod/box/memory.max": "max\n"}
V1 = {"proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/\n"}


@pytest.mark.parametrize(
    ("files", "mib"),
    [
        ({}, 2048),
        (V2, 2048),
        (V2 | {"sys/fs/cgroup/pod/memory.max": f"{512 * MIB}\n"}, 512),
        (V1 | {"sys/fs/cgroup/memory/memory.limit_in_bytes": f"{700 * MIB}\n"}, 700),
        (V1 | {"sys/fs/cgroup/memory/docker/1/memory.limit_in_bytes": "9223372036854771712\n"}, 2048),
    ],
)
def test_the_memory_limit_is_that_of_the_tightest_cgroup(tmp_path, files, mib):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == mib * MIB
