"""sqlite_alter_table. `definition` edits a table's SQL, and `checks` refuses what would lose something."""
