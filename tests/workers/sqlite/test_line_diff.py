from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from keepline.workers.sqlite.line_diff import changed_lines, common_lines

TEXTS = st.lists(st.sampled_from("abcdefgh"), max_size=150)


@given(TEXTS, TEXTS)
def test_common_lines_are_equal_and_in_order_and_the_rest_is_the_change(old, new):
    pairs = common_lines(old, new)
    assert all(old[i] == new[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    kept = Counter(old[i] for i, _ in pairs)
    went, came = (Counter(line[1:] for line in changed_lines(old, new) if line[0] == mark) for mark in "-+")
    assert (kept + went, kept + came) == (Counter(old), Counter(new))


def test_a_long_text_that_changed_all_through_gives_each_change_in_its_place(db):
    old = [f"line {n}" for n in range(20_000)]
    new = [line + "!" * (n % 2) for n, line in enumerate(old)]
    sql = "SELECT text_diff(?, ?) = ?"
    expected = "\n".join(f"-{line}\n+{line}!" for line in old[1::2])
    assert db.rows(sql, "\n".join(old), "\n".join(new), expected) == [[1]]
