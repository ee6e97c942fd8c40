"""Telnet sessions: a `session` and its worker, the `registry`, `leases` on devices, `dial`, `adoption` and `lifetime`.

Nothing here knows of MCP or tools. It may import `processes` and the layers below.
"""
