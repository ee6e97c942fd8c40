"""The `keepline` command. `main` parses, and imports only the command that was asked for.

`relay`, `call` and `sessions` talk to the daemon through `daemon_client`, and must start fast: no trio, no mcp.
"""
