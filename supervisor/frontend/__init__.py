"""MCP: transports, the lifecycle, and everything that is not a tool.

The SDK's low-level `server` owns the lifecycle and the revisions. On our own streams a `connection` gives plain tool
calls a `direct` lane past it; both lanes meet in `calls`, which leads into the tools' pipeline.
"""
