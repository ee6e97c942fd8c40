"""What crosses a boundary: tools' arguments and results, error codes, frames, and the shared memory's layout.

It imports msgspec and the standard library only; on first use, `tables` adds charset-normalizer and `charsets` adds
webencodings.
"""

import codecs

from keepline.protocol.charsets import find_codec

codecs.register(find_codec)
