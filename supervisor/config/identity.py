"""Which config a daemon runs under, for a command to compare with the one it was given. It stays light."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.text_files import read_bytes


class Identity(Struct, frozen=True):
    file: str
    sources: dict[str, str]  # the fingerprint of each file or folder, taken before it was read
    digest: str  # of the settings, devices and platforms, however they were spelled

    def is_still_in(self, file: str) -> bool:
        """Saves loading the config to compare digests, which takes longer than a relay's whole start."""
        return file == self.file and all(fingerprint(path) == was for path, was in self.sources.items())


def files_at(place: str) -> list[Path]:
    return sorted(Path(place).glob("*.toml")) if os.path.isdir(place) else [Path(place)]


def fingerprint(place: str) -> str:
    try:
        files = [(file.name, hashlib.sha256(read_bytes(file)).hexdigest()) for file in files_at(place)]
    except (OSError, ToolError):
        return ""
    return hashlib.sha256(ascii(files).encode()).hexdigest()
