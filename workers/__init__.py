"""What runs in a child process: the spawner, and the workers that it forks.

It may import `keepline.protocol`; never trio, mcp or `keepline.supervisor`. A worker does not defend itself
against its own bugs: it crashes, and the supervisor forks another.
"""
