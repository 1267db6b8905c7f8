"""Someone else's evidence.zip."""

import stat
import zipfile

import pytest

from tests.bundle.test_write import stored
from vllm_workbook.bundle import opening
from vllm_workbook.bundle.write import write_bundle
from vllm_workbook.errors import InputError


@pytest.fixture
def files(tmp_path):
    (tmp_path / "result").mkdir()
    write_bundle(stored(tmp_path / "result"))
    with zipfile.ZipFile(tmp_path / "result/evidence.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def unpack(tmp_path, files):
    with zipfile.ZipFile(tmp_path / "theirs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, content)
    (tmp_path / "into").mkdir()
    return opening.unpack(tmp_path / "theirs.zip", tmp_path / "into")


def test_a_bundle_that_was_unpacked_and_zipped_again_on_a_mac_opens(tmp_path, files):
    again = {f"evidence/{name}": content for name, content in files.items()}
    litter = {"__MACOSX/evidence/._result.json": "x", "evidence/.DS_Store": "x"}
    assert unpack(tmp_path, again | litter) == [tmp_path / "into/evidence"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"script/s.py": "print(2)"}, "script/s.py has changed"),
        ({"script/conftest.py": ""}, "conftest.py was added"),
        ({"logs/arm.log": None}, "arm.log is missing"),
        ({"patches/fix.diff": None}, "lacks patches/fix.diff"),
        ({"hashes.json": "[1"}, "hashes.json in .* is damaged"),
        ({"result.json": None}, "has no result.json"),
        ({"result.json": "{"}, "it is damaged"),
        ({"result.json": '{"format": 2}'}, "a newer vllm-workbook"),
    ],
)
def test_a_bundle_that_is_not_as_it_was_written_is_refused(tmp_path, files, change, words):
    with pytest.raises(InputError, match=words):
        unpack(tmp_path, files | change)


def link():
    member = zipfile.ZipInfo("link")
    member.external_attr = stat.S_IFLNK << 16
    return member


@pytest.mark.parametrize("name", ["../outside", "/outside", "a\\..\\..\\outside", link()], ids=range(4))
def test_nothing_is_unpacked_if_a_member_could_leave_the_folder(tmp_path, files, name):
    with pytest.raises(InputError, match="outside its folder"):
        unpack(tmp_path, files | {name: ".."})
    assert not list((tmp_path / "into").iterdir())


def test_nothing_is_unpacked_past_the_limit(tmp_path, files, monkeypatch):
    monkeypatch.setattr(opening, "MOST_BYTES", 10**6)
    with pytest.raises(InputError, match="more than the limit"):
        unpack(tmp_path, files | {"zeros": bytes(10**6)})
    assert not list((tmp_path / "into").iterdir())


def test_a_file_that_is_no_zip_is_refused(tmp_path):
    (tmp_path / "page.zip").write_text("<html>")
    with pytest.raises(InputError, match="not a zip file"):
        opening.unpack(tmp_path / "page.zip", tmp_path)
