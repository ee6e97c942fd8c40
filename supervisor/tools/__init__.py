"""The tools, and the one path that every call takes, whichever transport it came by.

`pipeline` decodes, authorises, routes and audits, `table` binds each tool of `keepline.protocol.catalogue` to its
function, and the rest are those functions and their guards. It may import `core` and the layers below.
"""
