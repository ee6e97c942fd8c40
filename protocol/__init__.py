"""What crosses a boundary: the tools' `catalogue` and structs, errors, frames, and the shared memory's layout.

It imports msgspec and the standard library only; on first use, `text_files` adds chardet and `charsets` adds
webencodings.
"""

import codecs

from keepline.protocol.charsets import find_codec

codecs.register(find_codec)
