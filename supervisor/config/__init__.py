"""The config file: its `keys`, `loading` it, and the `inventory` and `secrets` that it names.

`toml_files` bounds what is parsed, and `identity` tells one config from another.
It may import `runtime`.
"""
