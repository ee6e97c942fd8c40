"""`sqlite_import` and `sqlite_export`. Only `handlers` is loaded before the first such call.

In: `sources` opens a reader (`csv_reader`, `json_reader`, `xlsx_reader`), which yields `batches` of columns, and leaves
out the `margins`; `columns`, `numbers` and `dates` find what they hold; `planning`, `date_plans` and `storage` fit them
to the table (`tables`, `keys`); `importing` stores them.
`separators`, `quotes` and `headings` find the table in a text, and `delimited` streams its rows.
Out: `exporting` feeds `text_writers`, `xlsx_writer` or `backup`, and `destination` makes the file appear whole.
"""
