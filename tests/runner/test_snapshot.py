"""Each run finds the files that the first one did."""

from vllm_workbook.runner.snapshot import Snapshot


def test_a_copy_has_the_files_as_they_were_and_the_folder_is_left_alone(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "data").write_text("before")
    (tmp_path / "beside").write_text("above")
    snapshot = Snapshot(work)
    assert not snapshot.is_outdated()
    (work / "run.log").write_text("a line")
    snapshot.share([work / "run.log"])
    assert not snapshot.is_outdated()
    (work / "data").write_text("after")
    (work / "left").mkdir()
    copy = snapshot.place_of(work, snapshot.copy)
    assert snapshot.is_outdated() and sorted(path.name for path in copy.iterdir()) == ["data", "run.log"]
    assert [(copy / name).read_text() for name in ("data", "run.log", "../beside")] == ["before", "a line", "above"]
    del snapshot
    assert sorted(path.name for path in work.iterdir()) == ["data", "left", "run.log"] and not copy.exists()
