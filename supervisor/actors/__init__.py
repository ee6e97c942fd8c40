"""The supervised processes, and what they hold.

A `worker` is one process, forked by the `spawner`. A `session` is one connection, whose `keeper` keeps it a worker,
and the `registry` keeps the sessions. A `pool` keeps workers for the jobs in its `backlog`.
Nothing here knows of MCP, tools or roles.
"""
