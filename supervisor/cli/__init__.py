"""The `keepline` command, and the `demo`. `main` parses, and imports only the command that was asked for.

It may import any layer. But `relay`, `call` and `sessions` talk to the daemon through `daemon_client`, and must start
fast: no trio, no mcp.
"""
