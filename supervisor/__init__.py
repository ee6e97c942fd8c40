"""What runs under trio: it routes calls and supervises processes, and never does slow work itself.

Each of these imports only those after it: `cli`, `daemon`, `transports`, `console`, `frontend`, `tools`, `core`,
`jobs`, `sessions`, `processes`, `access`, `config`, `runtime`. All may import `keepline.protocol`, and none
`keepline.workers`: the spawner is started by module name.
"""

VERSION = "0.1.0"
