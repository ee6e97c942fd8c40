"""A session's transcript on disk, in asciicast v2.

`format` says what the files are, `writer` runs in the session's worker, `reader` in the text pool, and `retention`
removes what is too old or too much. It may import `keepline.protocol`.
"""
