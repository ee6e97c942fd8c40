import pytest

from keepline.supervisor.access.hosts import is_allowed


@pytest.mark.parametrize(
    ("entry", "name", "address", "expected"),
    [
        ("10.0.0.0/8", "r1.example", "10.1.2.3", True),
        ("10.0.0.0/8", "10.0.0.1.example", "192.0.2.1", False),
        ("10.0.0.0/8", "mapped", "::ffff:10.0.0.1", True),
        ("::/0", "mapped", "::ffff:10.0.0.1", False),
        ("fe80::/10", "near", "fe80::1%eth0", True),
        ("10.0.0.*", "r1", "10.0.0.7", True),
        ("10.0.0.*", "10.0.0.1.example", "192.0.2.1", False),
        ("*.lab.example", "R1.Lab.Example.", "192.0.2.1", True),
        ("*.lab.example", "r1.lab.example.other.example", "192.0.2.1", False),
        ("*.lab.example", "192.0.2.1 .lab.example", "192.0.2.1", False),
    ],
)
def test_a_network_judges_the_address_and_a_glob_the_name(entry, name, address, expected):
    assert is_allowed(name, address, [[entry]]) is expected


def test_every_allowlist_must_admit_it():
    assert is_allowed("r1", "10.0.0.1", [])
    assert not is_allowed("r1", "10.0.0.1", [["10.0.0.0/8"], ["r2"]])
    assert not is_allowed("r1", "10.0.0.1", [[]])
