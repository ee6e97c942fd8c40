"""Config files with devices in them."""

import json


def entry(name, port, **keys):
    """A `[devices.NAME]` table for a device on loopback."""
    lines = [f"{key} = {_toml(value)}\n" for key, value in ({"host": "127.0.0.1", "port": port} | keys).items()]
    return f"[devices.{json.dumps(name)}]\n" + "".join(lines)


def group(name, port, count, **keys):
    """NAME0, NAME1 and so on, all at one port."""
    return "".join(entry(f"{name}{number}", port, groups=[name], **keys) for number in range(count))


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)
