from types import SimpleNamespace

from vllm_workbook.inside.targets.connectors.late_copies import LateBackend, Queues


def test_copies_that_are_held_back_start_before_their_thread_stops():
    happened, events = [], []

    def launch_copy(*blocks, is_store, event_idx, events_list):
        happened.append(event_idx)
        events_list.append((event_idx, SimpleNamespace(synchronize=lambda: None)))

    real = SimpleNamespace(launch_copy=launch_copy, shutdown=lambda: happened.append("stop"))
    backend = LateBackend(real, Queues(lag=3))
    for index, is_store in enumerate([True, True, False]):
        backend.launch_copy([1], [2], is_store=is_store, event_idx=index, events_list=events)
    assert happened == []
    backend.shutdown()
    assert happened == [0, 1, 2, "stop"] and all(event.query() for _, event in events)
