"""The supervised processes. A `worker` is one, forked by the `spawner`; a `pool` keeps workers for its `backlog`.

Nothing here knows of sessions, MCP or tools. It may import `access`, `config` and `runtime`.
"""
