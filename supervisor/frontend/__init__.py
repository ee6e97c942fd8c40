"""MCP, whatever carries it: the lifecycle, resources, prompts, and questions to the client.

Each client has a `dispatcher`, which answers each `request` into the `sink` that came with it. A `tools/call` goes
through `calls` into the tools' pipeline. The lifecycle and the other methods go to the SDK's low-level `server`.
It may import `tools` and the layers below.
"""
