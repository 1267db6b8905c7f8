from vllm_workbook.cli.workers import gpu_shares, job_count
from vllm_workbook.runner.devices import Device, Gpu


def test_jobs_on_gpus_get_their_own():
    def box(count):
        return Device("cuda", gpus=tuple(Gpu(n, "", "A40", 8.6, 1, 1, "580") for n in range(count)))

    assert [job_count(None, 6, box(1)), job_count(None, 6, box(3)), job_count(5, 3, box(1))] == [1, 1, 3]
    assert (gpu_shares(box(4), 2), gpu_shares(box(3), 2)) == (["0,2", "1,3"], [None, None])
