import io
import json
import os
import pickle
import stat
import zipfile

import numpy as np
import pytest

import klrl
from helpers import assert_same_state
from klrl import storage
from klrl._migrations import FORMAT_VERSION

pytestmark = pytest.mark.portable


@pytest.fixture
def saved(tmp_path, rng):
    model = klrl.OnlineGP(klrl.RBF([1.0, 2.0]))
    model.update(rng.normal(size=(6, 2)), rng.normal(size=6))
    model.save(tmp_path / "model.klrl")
    return model, tmp_path / "model.klrl"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Applies `change` to the members, and writes them back with valid checksums."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_document(path, change):
    def on_members(members):
        document = json.loads(members["klrl.json"])
        change(document)
        members["klrl.json"] = json.dumps(document)

    rewrite(path, on_members)


def test_every_kind_of_value_comes_back(tmp_path):
    value = {
        "plain": [None, True, 2**70, 0.1, "é\n[red]", float("inf")],
        "tuple": (1, (2,)),
        "keys": {3: "a", "$array": "b"},
        "arrays": [np.zeros((0, 3)), np.float32(2.5) * np.ones(()), np.eye(2, dtype=bool).T],
        "kernel": klrl.RBF([1.0, 2.0]) * klrl.Delta(dims=0),
        "generator": np.random.default_rng(5),
    }
    storage.write(tmp_path / "value", value)
    loaded = storage.read(tmp_path / "value")
    assert loaded.pop("generator").random() == value.pop("generator").random()
    np.testing.assert_equal(loaded, value)
    assert isinstance(loaded["tuple"], tuple)


def test_the_file_is_plain_json_and_arrays(saved):
    with np.load(saved[1], allow_pickle=False) as archive:
        document = json.loads(archive["klrl.json"])
        assert all(archive[name].dtype.kind in "if" for name in archive if name != "klrl.json")
    assert (document["format"], document["version"]) == ("klrl", FORMAT_VERSION)


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    model.update([[0.0, 0.0]], [1.0])
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_a_files_mode_and_a_link_to_it(saved, mode):
    model, path = saved
    path.chmod(mode)
    link = path.with_name("link")
    link.symlink_to(path)
    model.update([[0.0, 0.0]], [1.0])
    model.save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == mode
    assert_same_state(klrl.load(path), model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.touch(0o444), "read-only"),
        (os.mkfifo, "regular"),
        (os.mkdir, "directory"),
    ],
)
def test_saving_refuses_what_it_would_destroy(saved, make, message):
    path = saved[1].with_name("other")
    make(path)
    before = path.stat()
    with pytest.raises(OSError, match=f"other is .*{message}"):
        saved[0].save(path)
    assert path.stat() == before and len(list(path.parent.iterdir())) == 2


def test_a_truncated_file_is_named_so(saved):
    content = saved[1].read_bytes()
    for length in range(2, len(content), 97):
        saved[1].write_bytes(content[:length])
        with pytest.raises(klrl.FormatError, match="truncated"):
            klrl.load(saved[1])


def test_an_altered_byte_is_noticed_or_harmless(saved):
    model, path = saved
    content = path.read_bytes()
    for position in range(0, len(content), 3):
        altered = bytearray(content)
        altered[position] ^= 0x55
        path.write_bytes(altered)
        try:
            loaded = klrl.load(path)
        except klrl.FormatError:
            continue
        assert_same_state(loaded, model)


def test_foreign_files_are_named_so(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    (tmp_path / "pickle").write_bytes(pickle.dumps({"a": 1}))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(klrl.FormatError, match="not a klrl file"):
            klrl.load(path)


def test_a_newer_file_asks_for_an_upgrade(saved):
    edit_document(saved[1], lambda document: document.update(version=99))
    with pytest.raises(klrl.FormatError, match=r"version 99.*upgrade"):
        klrl.load(saved[1])


@pytest.mark.parametrize(
    "content",
    [
        {"$object": "Popen", "state": {}},
        {"$core": "set_num_threads", "state": {}},
        {"$object": "OnlineGP", "state": {}},
    ],
)
def test_only_whole_objects_of_klrls_own_are_built(saved, content):
    edit_document(saved[1], lambda document: document.update(content=content))
    with pytest.raises(klrl.FormatError, match="damaged"):
        klrl.load(saved[1])


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (10**6, 10**6)), ("|O", (1,))])
def test_an_arrays_header_is_checked_before_it_is_read(saved, descr, shape):
    header = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    forged = {"arrays/0.npy": header.getvalue() + bytes(8)}
    rewrite(saved[1], lambda members: members.update(forged))
    with pytest.raises(klrl.FormatError, match="that it claims"):
        klrl.load(saved[1])


def test_compressed_members_are_refused(saved):
    rewrite(saved[1], lambda members: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(klrl.FormatError, match="compressed"):
        klrl.load(saved[1])


def test_env_is_only_for_agents(saved):
    with pytest.raises(ValueError, match="only for agents"):
        klrl.load(saved[1], env="CartPole-v1")
