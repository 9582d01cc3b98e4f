import json
import shutil
import stat

import pytest

from helpers import run_python
from klrl.studies.run_directory import claim_directory

pytestmark = pytest.mark.portable


class Stop(Exception):
    pass


def claim(path, seed, overwrite=False):
    return claim_directory(path, {"seed": seed}, outputs=["*.png"], overwrite=overwrite)


def finish(path, seed, overwrite=False):
    with claim(path, seed, overwrite) as run:
        for name in ("a.png", "b.png"):
            (run.path / name).write_text(str(seed))


def stop_at_checkpoint(path, seed, overwrite=False):
    with pytest.raises(Stop), claim(path, seed, overwrite) as run:
        run.checkpoints.mkdir()
        (run.checkpoints / "part.klrl").write_text(str(seed))
        raise Stop


def contents(path):
    """Every file's text, and the seed in place of the record's."""
    texts = {str(f.relative_to(path)): f.read_text() for f in path.rglob("*") if f.is_file()}
    return texts | {"run.json": json.loads(texts["run.json"]).get("seed")}


def whole(seed):
    return {"a.png": str(seed), "b.png": str(seed), "run.json": seed}


def test_a_directory_belongs_to_one_run(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(FileExistsError, match=r"a\.png"):
        finish(tmp_path, 0)
    finish(tmp_path, 0, overwrite=True)
    with pytest.raises(FileExistsError, match="seed was 0, and is now 1"):
        finish(tmp_path, 1)
    assert contents(tmp_path) == whole(0)


def test_a_run_of_an_earlier_release_goes_on(tmp_path):
    stop_at_checkpoint(tmp_path, 0)
    (tmp_path / "run.json").write_text('{"klrl": "0.0.1", "seed": 0}')
    with claim(tmp_path, 0) as run:
        assert (run.checkpoints / "part.klrl").exists()


@pytest.mark.parametrize("earlier", [finish, stop_at_checkpoint])
def test_the_old_run_stays_until_the_new_one_has_finished(tmp_path, earlier):
    earlier(tmp_path, 0)
    before = contents(tmp_path)
    stop_at_checkpoint(tmp_path, 1, overwrite=True)
    with pytest.raises(Stop), claim(tmp_path, 2, overwrite=True):
        raise Stop
    assert before.items() <= contents(tmp_path).items()
    with claim(tmp_path, 1) as run:
        assert (run.checkpoints / "part.klrl").read_text() == "1"
        (run.path / "a.png").write_text("1")
    assert contents(tmp_path)["a.png"] == "1" and contents(tmp_path)["run.json"] == 1
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_overwriting_keeps_modes_and_refuses_read_only_files_at_once(tmp_path):
    finish(tmp_path, 0)
    (tmp_path / "b.png").chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        claim(tmp_path, 1, overwrite=True).__enter__()
    assert contents(tmp_path) == whole(0)
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    finish(tmp_path, 1, overwrite=True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_a_replacement_that_was_cut_short_is_completed(tmp_path, monkeypatch):
    finish(tmp_path, 0)
    copies = [shutil.copyfileobj]
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(shutil, "copyfileobj", lambda *files: copies.pop()(*files))
        finish(tmp_path, 1, overwrite=True)
    assert contents(tmp_path)["run.json"] is None
    with claim(tmp_path, 1):
        pass
    assert contents(tmp_path) == whole(1)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_command_is_refused(tmp_path, overwrite):
    with claim(tmp_path, 0):
        with pytest.raises(FileExistsError, match="in use by another command"):
            finish(tmp_path, 0, overwrite)
        assert contents(tmp_path)["run.json"] == 0


def test_a_killed_command_leaves_no_lock_though_its_worker_lives(tmp_path):
    code = f"""
        import os, pathlib, signal
        from klrl.studies.folder_lock import owned

        folder = pathlib.Path({str(tmp_path)!r})
        (started, has_started), (ends, end) = os.pipe(), os.pipe()
        if (command := os.fork()) == 0:
            with owned(folder):
                if os.fork() == 0:
                    os.close(end)
                    os.write(has_started, b"!")
                    os.read(ends, 1)
                    os._exit(0)
                signal.pause()
        os.read(started, 1)
        os.kill(command, signal.SIGKILL)
        os.wait()
        with owned(folder):
            print("owned")
    """
    assert run_python(code) == "owned" and not list(tmp_path.iterdir())
