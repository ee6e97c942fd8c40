import random
from collections import Counter

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope

STARTS = [
    *("SELECT", "SELECT * FROM", "INSERT INTO users VALUES (", "DELETE FROM posts WHERE", "CREATE VIEW", "WITH"),
    *("PRAGMA", "PRAGMA user_version", "PRAGMA journal_mode =", "PRAGMA page_size =", "ATTACH", "DETACH", "VACUUM"),
    *("VACUUM INTO", "EXPLAIN", "BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "CREATE TRIGGER", ""),
]
WORDS = [
    *(
        "users",
        "name",
        '"name"',
        '"no"',
        "'a'",
        "''",
        "1",
        "-",
        "?",
        "?2",
        "?99999999999",
        ":a",
        "$a(",
        "@",
        "AS",
        "TO",
    ),
    *("(", ")", ";", ",", ".", "=", "'", '"', "`", "[", "--", "/*", "\0", "\v", "\ufeff", "한", "END", "NULL", "x'ff'"),
    *("CAST(x'ff' AS TEXT)", "REGEXP", "DATABASE", "main", "DELETE", "*", "%"),
]
VALUES = [{}, {}, {"params": [1]}, {"params": [{"$text": "/w=="}, None]}, {"named_params": {"a": "b"}}]


def test_no_nonsense_crashes_a_handler_or_harms_the_file(users, tmp_path):
    users.limits["paths"] = PathScope(str(tmp_path), fences=((str(tmp_path),),))
    dice, outcomes = random.Random(1), Counter()

    def text():
        return dice.choice(["", " "]).join(dice.choices(WORDS, k=dice.randrange(4)))

    def sql():
        return ";".join(f"{dice.choice(STARTS)} {text()}" for _ in range(dice.choice([1, 1, 2])))

    calls = [
        lambda: users("Query", sql=sql(), **dice.choice(VALUES)),
        lambda: users("Execute", sql=sql(), **dice.choice(VALUES)),
        lambda: users("Execute", sql=sql(), dry_run=dice.random() < 0.5, limits={"confirm_rows": 0}),
        lambda: users("Transaction", statements=[{"sql": sql(), **dice.choice(VALUES)}, {"sql": "SELECT 1"}]),
        lambda: users("Update", table="posts", values={"body": 1}, where=f"1 = {text()}", **dice.choice(VALUES)),
        lambda: users("Insert", table=dice.choice(["posts", text()]), rows=[{text(): 1}]),
        lambda: users("CreateTable", table=text(), columns=[{"name": "a", "default": text(), "references": text()}]),
        lambda: users("DescribeTable", table=text(), sample_rows=1),
        lambda: users("ListTables", match=text(), detail=True),
        lambda: users("MetaCommand", command=f"{dice.choice(['.tables', '.schema', '.indexes', '.pragma'])} {text()}"),
    ]
    for _ in range(3000):
        try:
            dice.choice(calls)()
            outcomes["done"] += 1
        except ToolError as error:
            outcomes[error.code] += 1
    assert min(outcomes["done"], outcomes["sql_error"], outcomes["invalid_argument"]) > 100
    assert users.rows("PRAGMA integrity_check") == [["ok"]]
