"""What runs under trio: it routes calls and supervises processes, and never does slow work itself.

It may import `keepline.protocol`, never `keepline.workers`: the spawner is started by module name.
"""

VERSION = "0.1.0"
