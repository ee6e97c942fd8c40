"""`sqlite_import` and `sqlite_export`. Only `handlers` is loaded before the first such call.

In: `sources` picks a reader (`keepline.protocol.tables`, `json_reader`, `xlsx_reader`) that yields `batches` of
columns; `columns` and `numbers` decide their types; `importing` stores them.
Out: `exporting` runs the query into `text_writers` or `xlsx_writer`, and `destination` makes the file appear whole.
"""
