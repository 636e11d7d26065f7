"""A sample is an archive of what was stored, the input that follows, and what that gave."""

import json
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(__file__).with_name("samples")


def names(kind):
    """Those of 0.1.0 are of a kind such as "labeler", and later ones such as "0.2.0/labeler"."""
    paths = (path.relative_to(FOLDER) for path in FOLDER.glob(f"{kind}-*.tar.xz"))
    found = sorted(path.as_posix().removesuffix(".tar.xz") for path in paths)
    assert found
    return found


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def unpack(name, folder):
    """Returns the input that follows, and what the released code made of it."""
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    following = json.loads((folder / "following.json").read_text())
    return following, json.loads((folder / "expected.json").read_text())


def pack(name, folder, following, expected):
    (folder / "following.json").write_text(json.dumps(following))
    (folder / "expected.json").write_text(json.dumps(expected, indent=0))
    with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".", filter=_without_owner)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
