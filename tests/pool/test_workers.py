from vllm_workbook.pool import local as workers
from vllm_workbook.pool.local import gpu_shares, job_count
from vllm_workbook.runner.devices import Device, Gpu


def test_jobs_on_gpus_get_their_own():
    def box(count):
        return Device("cuda", gpus=tuple(Gpu(n, "", "A40", 8.6, 1, 1, "580") for n in range(count)))

    assert [job_count(None, 6, box(1)), job_count(None, 6, box(3)), job_count(5, 3, box(1))] == [1, 1, 3]
    assert (gpu_shares(box(4), 2), gpu_shares(box(3), 2)) == (["0,2", "1,3"], [None, None])


def test_tiny_notebooks_share_one_gpu_as_far_as_its_memory_goes(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 16)
    monkeypatch.setattr(workers, "available_memory", lambda: 2**37)
    idle, busy = (Device("cuda", gpus=(Gpu(0, "", "H100", 9.0, 81559, free, "580"),)) for free in (81000, 11000))
    assert [job_count(None, 10, idle, all_tiny=True), job_count(None, 10, busy, all_tiny=True)] == [10, 2]
    assert job_count(None, 10, idle) == 1
