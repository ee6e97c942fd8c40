"""What crosses a boundary: tools' arguments and results, error codes, frames, and the shared memory's layout.

It imports msgspec and the standard library only; `tables` adds charset-normalizer, on first use.
"""
