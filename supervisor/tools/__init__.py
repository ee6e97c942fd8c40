"""The tools, and the one path that every call takes, whichever transport it came by.

`table` has a row for each tool, `pipeline` decodes, authorises, routes and audits, and the rest are the functions
that the rows name. To add a tool, write its structs in `keepline.protocol`, a function here, and a row.
"""
