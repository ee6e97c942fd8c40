"""The config file: its `keys`, `loading` it, and the `inventory` and `secrets` that it names.

It may import `runtime`.
"""
