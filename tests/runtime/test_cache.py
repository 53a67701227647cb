import os

import pytest

from fuseir.runtime import cache
from tests.systems import posix_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEIR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_entry_is_found_by_its_whole_key(monkeypatch):
    cache.store(["ab", "c"], b"code")
    assert cache.load(["ab", "c"]) == b"code"
    assert cache.load(["a", "bc"]) is None
    monkeypatch.setattr(cache, "_versions", lambda: "another release")
    assert cache.load(["ab", "c"]) is None


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, folder):
    cache.store(["key"], b"code")
    (path,) = files_in(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.load(["key"]) is None
    cache.store(["key"], b"code")
    assert cache.load(["key"]) == b"code"


@posix_only
def test_only_the_user_can_write_what_is_loaded(folder):
    cache.store(["key"], b"code")
    (path,) = files_in(folder)
    for each in (path, path.parent):
        mode = each.stat().st_mode
        assert mode & 0o077 == 0
        each.chmod(mode | 0o002)
        assert cache.load(["key"]) is None
        each.chmod(mode)


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file is in the way")
    cache.store(["key"], b"code")
    assert cache.load(["key"]) is None
    cache.clear()


def test_the_cache_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 30_000)
    cache.store(["used"], bytes(9000))
    for number in range(150):
        for path in files_in(folder):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.load(["used"])
        cache.store([str(number)], bytes(9000))
    assert cache.MOST_BYTES / 2 < sum(path.stat().st_size for path in files_in(folder)) <= cache.MOST_BYTES


def test_clearing_spares_other_files(folder):
    cache.store(["key"], b"code")
    notes = files_in(folder)[0].with_name("notes.txt")
    notes.write_text("mine")
    cache.clear()
    assert files_in(folder) == [notes]
