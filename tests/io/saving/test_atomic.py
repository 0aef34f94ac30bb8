import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from vbcore.io.atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and permissions")


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    (path := tmp_path / ("x" * 250)).write_text("old")
    with atomic_write(path, "w", encoding="utf-8") as stream:
        print("né", end="", file=stream, flush=True)
        assert path.read_text() == "old"
    assert path.read_bytes() == "né".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "model").write_text("old")

    def interrupted():
        with atomic_write(path) as stream:
            stream.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"model": "old"}


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, atomic_write(tmp_path / "absent" / "model"):
        pass
    assert caught.value.filename == str(tmp_path / "absent" / "model")


@posix_only
def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)


@posix_only
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_bytes)
        with atomic_write(pipe) as stream:
            stream.write(b"new")
        assert reading.result() == b"new"
    assert pipe.is_fifo()
