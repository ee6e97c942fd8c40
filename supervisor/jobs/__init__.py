"""Work that can outlast the call that began it, and what is stored of it: so far, `fleet` runs.

Nothing here knows of calls, so the core can hold it. It may import `sessions` and the layers below.
"""
