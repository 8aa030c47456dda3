import os
import stat
import struct
import sys

import pytest

from accel_knn.runtime.atomic import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")


@pytest.fixture
def target(tmp_path):
    usual = os.umask(0o022)
    (tmp_path / "out").write_text("old")
    yield tmp_path / "out"
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def replace(path):
    with replacing(path) as draft:
        draft.write_text("new")


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o444])
def test_a_draft_is_private_from_its_first_byte(target, permissions):
    target.chmod(permissions)
    with replacing(target) as draft:
        assert mode(draft) == 0o600 and draft.stat().st_size == 0
        draft.write_text("new")
    assert mode(target) == permissions and target.read_text() == "new"


@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_new_file_and_its_draft_follow_the_umask(target, umask, expected):
    os.umask(umask)
    with replacing(target.with_name("new")) as draft:
        assert mode(draft) == expected
    assert mode(target.with_name("new")) == expected


def give_away(path):
    try:
        os.chown(path, 1234, 5678)
    except OSError:
        pytest.skip("only root may give a file away")


def test_a_replaced_file_keeps_its_owner_and_group(target):
    give_away(target)
    replace(target)
    assert (target.stat().st_uid, target.stat().st_gid) == (1234, 5678)


def test_a_group_s_rights_do_not_pass_to_another_group(target, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    give_away(target)
    target.chmod(0o660)
    monkeypatch.setattr(os, "chown", refuse)
    replace(target)
    assert mode(target) == 0o600


def test_a_replaced_file_keeps_its_access_list(target):
    # Owner rw, user 1234 r, group nothing, mask r, others nothing. The mode alone would let the group read.
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(target, "system.posix_acl_access", access)
    except (AttributeError, OSError):
        pytest.skip("no access lists here")
    replace(target)
    assert os.getxattr(target, "system.posix_acl_access") == access


def test_the_file_is_synced_before_the_rename_and_the_folder_after_it(target, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, target.read_text())))
    replace(target)
    assert synced == [(target.stat().st_ino, "old"), (target.parent.stat().st_ino, "new")]
