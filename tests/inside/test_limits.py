import pytest

from vllm_workbook.inside.process.limits import available_cores, available_memory

VERSION_2 = {
    "proc/self/cgroup": "0::/slurm/job",
    "sys/fs/cgroup/slurm/job/memory.max": "max",
    "sys/fs/cgroup/slurm/job/memory.current": "1",
    "sys/fs/cgroup/slurm/job/cpu.max": "max 100000",
    "sys/fs/cgroup/slurm/memory.max": "1000",
    "sys/fs/cgroup/slurm/memory.current": "900",
    "sys/fs/cgroup/slurm/memory.stat": "anon 600\ninactive_file 200\nactive_file 100",
    "sys/fs/cgroup/slurm/cpu.max": "50000 100000",
}
VERSION_1 = {  # inside Docker, the group's own folder is mounted at the top
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "900",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_control_groups_limits_count(tmp_path, files):
    assert available_memory(tmp_path) > 10**6
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (available_memory(tmp_path), available_cores(tmp_path)) == (400, 1)
