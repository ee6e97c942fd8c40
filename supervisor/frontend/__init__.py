"""MCP, whatever carries it: the lifecycle, resources, prompts, and questions to the client.

The SDK's low-level `server` owns the lifecycle and the revisions. On our own streams a `connection` gives plain tool
calls a `fast_path` past it; both paths meet in `calls`, which leads into the tools' pipeline.
It may import `tools` and the layers below.
"""
