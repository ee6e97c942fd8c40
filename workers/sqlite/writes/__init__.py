"""The one way in which a tool changes a database.

`plan` cuts a script into transactions. A `Write` begins and commits each. Meanwhile `capture` notes the rows and the
schema objects that are touched, and `policy` judges those effects. Before the commit, `difference` compares the touched
parts with how they were, and `undo_log` stores the result as a `record`, which `reversal` can apply backwards.
"""
