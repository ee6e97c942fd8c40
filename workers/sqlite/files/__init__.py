"""`sqlite_import` and `sqlite_export`. Only `handlers` is loaded before the first such call.

In: a reader (`csv_reader`, `json_reader`, `xlsx_reader`) yields `batches` of columns; `columns` and `numbers` find
what they hold; `planning` and `storage` fit them to the table (`tables`); `importing` stores them.
`separators` and `headings` find the table in a text, and `delimited` streams its rows.
Out: `exporting` feeds `text_writers`, `xlsx_writer` or `backup`, and `destination` makes the file appear whole.
"""
