"""`keepline demo`: a `tour` of the real server through the official MCP client, against a simulated `router`."""
