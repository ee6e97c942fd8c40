"""How clients' messages arrive: `streams` (stdio), the `unix_socket`, and HTTP and WebSocket in `network`, with `tls`.

It may import `console` and the layers below.
"""
