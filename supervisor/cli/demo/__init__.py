"""`keepline demo`: a `tour` of the real server through the official MCP client, against a simulated `router`.

It runs the server as a process, and imports only the command's options.
"""
