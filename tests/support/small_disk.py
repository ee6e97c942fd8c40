"""A real file system of a few megabytes, which a test can fill. It is mounted where only its own processes see it."""

import contextlib
import errno
import shutil
import subprocess
from pathlib import Path

import pytest

from support.home import Home

_MOUNT = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec cat'


class SmallDisk:
    def __init__(self, path, holder):
        self.path = path  # as Keepline sees it
        self.outside = Path(f"/proc/{holder}/root{path}")  # as the test does

    def fill(self):
        with (self.outside / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as full:
            while True:
                filler.write(bytes(1 << 16))
        assert full.value.errno == errno.ENOSPC

    def free(self):
        (self.outside / "filler").unlink()


@contextlib.contextmanager
def home_on_small_disk(folder):
    """A `Home` whose state folder is on the disk, and the disk."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs util-linux")
    (path := folder / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs a mount namespace of its own")
        with contextlib.closing(Home(folder)) as home:
            disk, entering = SmallDisk(path, holder.pid), ["nsenter", "-U", "-m", "--preserve-credentials"]
            home.program = [*entering, "-t", str(holder.pid), "env", "-C", str(folder), *home.program]
            home.env["KEEPLINE_STATE_DIR"], home.state = str(path / "state"), disk.outside / "state"
            yield home, disk
