"""The supervised processes, and what they hold.

A `worker` is one process, forked by the `spawner`. A `session` keeps a worker for one connection, and the `registry`
keeps the sessions. A `pool` keeps workers for jobs. Nothing here knows of MCP, tools or roles.
"""
