"""Keepline's code in a folder of a test's own, where one release can be installed over another."""

import io
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

_ROOT = Path(__file__).parents[2]
_PACKAGES = ["protocol", "supervisor", "workers"]


class Installation:
    """It serves the processes that have `folder` on their PYTHONPATH. The libraries are the tests' own."""

    def __init__(self, folder):
        self.folder = folder
        self._code = folder / "keepline"

    def install_commit(self, commit):
        """Its version gains `+COMMIT`, so that a server tells which code it runs. Gives its `keepline` command."""
        git = ["git", "-C", _ROOT]
        if not shutil.which("git") or subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
            pytest.skip(f"needs git, and a clone that has commit {commit}")
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output([*git, "archive", commit, *_PACKAGES]))) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # which came with Python 3.11.4
            files.extractall(self._code)
        with (self._code / "supervisor/__init__.py").open("a") as package:
            package.write(f'VERSION += "+{commit}"\n')
        project = tomllib.loads(subprocess.check_output([*git, "show", f"{commit}:pyproject.toml"], text=True))
        module, function = project["project"]["scripts"]["keepline"].split(":")
        return [sys.executable, "-P", "-c", f"import sys, {module}; sys.exit({module}.{function}())"]

    def install_working_tree(self):
        """As pip does it: the old files go, and the new ones come to the same place."""
        self._code.rename(self.folder / "uninstalled")
        for package in _PACKAGES:
            shutil.copytree(_ROOT / package, self._code / package, ignore=shutil.ignore_patterns("__pycache__"))
