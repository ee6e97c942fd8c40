from hypothesis import given
from hypothesis import strategies as st

from keepline.supervisor.frontend.addresses import FORMS, parse_uri, uri_of

VALUES = st.text(min_size=1) | st.sampled_from(["screen", "a/screen", "schema", "x/tables/y", "%2F"])


@given(st.sampled_from(list(FORMS)), VALUES, VALUES)
def test_any_name_survives_its_uri(kind, first, second):
    given = {"session_id": first, "db_path": first, "table": second}
    values = {name: value for name, value in given.items() if f"{{{name}}}" in FORMS[kind].template}
    assert parse_uri(uri_of(kind, **values)) == (kind, values)
