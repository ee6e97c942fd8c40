import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepline.workers.sqlite.config_diff import changes, sections

INTERFACES = "interface a\n mtu 1500\n{}!\ninterface b\n mtu 1500\n{}!\nend\n"
BGP = "router bgp 1\n !\n address-family ipv4\n  network a\n{} exit-address-family\nexit\n"
JUNOS = "interfaces {{\n    ge-0 {{\n        mtu {};\n    }}\n{}}}\nsystem {{\n    host-name a;\n}}\n"
FORTIOS = 'config vpn\n    edit "a"\n        set key "BEGIN\n{}\nEND"\n        set range {}\n    next\n{}end\n'
HUAWEI = "interface a\n mtu 1500\n#\n sysname {}\n#\nreturn"
ACL = "ip access-list extended in\n permit a\n{}\n{}\n permit d\n"

CASES = {
    "moved": (
        INTERFACES.format(" shutdown\n", ""),
        INTERFACES.format("", " shutdown\n"),
        " interface a|- shutdown| interface b|+ shutdown",
    ),
    "nested": (BGP.format(""), BGP.format("  network b\n"), " router bgp 1|  address-family ipv4|+  network b"),
    "whole section": ("a\n!\nc\n", "a\n!\nb\n x\n  y\n!\nc\n", "+b|+ x|+  y"),
    "braces": (
        JUNOS.format(1, ""),
        JUNOS.format(2, "    ge-1 {\n        disable;\n    }\n"),
        " interfaces {|     ge-0 {|-        mtu 1;|+        mtu 2;|+    ge-1 {|+        disable;|+    }",
    ),
    "after a long value": (
        FORTIOS.format("k", 1, ""),
        FORTIOS.format("k", 2, '    edit "b"\n    next\n'),
        ' config vpn|     edit "a"|-        set range 1|+        set range 2|+    edit "b"|+    next',
    ),
    "in a long value": (
        FORTIOS.format("k", 1, ""),
        FORTIOS.format("K", 1, ""),
        ' config vpn|     edit "a"|         set key "BEGIN|-k|+K',
    ),
    "indented globals": (HUAWEI.format("a"), HUAWEI.format("b"), "- sysname a|+ sysname b"),
    "order": (
        ACL.format(" deny b", " permit c"),
        ACL.format(" permit c", " deny b"),
        " ip access-list extended in|- deny b|+ deny b",
    ),
    "repeated": ("a\n remark\n remark\n", "a\n remark\n remark\n remark\n", " a|+ remark"),
    "layout": ("a\r\n b \r\n!\r\n\r\n", "!\na\n b\n", ""),
    "null": (None, "a\n b", "+a|+ b"),
    "nulls": (None, None, ""),
}


@pytest.mark.parametrize(("old", "new", "expected"), CASES.values(), ids=CASES)
def test_each_change_is_under_the_sections_that_hold_it(db, old, new, expected):
    assert db.rows("SELECT config_diff(?, ?)", old, new) == [[expected.replace("|", "\n")]]


def test_ignored_lines_are_left_out_and_give_their_section_to_no_other(db):
    old, new = (f"! saved {n}\ninterface a\n load {n}\ncertificate {n}\n key {n}\n" for n in (1, 2))
    assert db.rows("SELECT config_diff(?, ?, '^! saved|load|^cert')", old, new) == [["- key 1\n+ key 2"]]


def diff(old, new):
    return list(changes(sections(old, set(old)), sections(new, set(new))))


configurations = st.lists(st.sampled_from(["a", "b", "c", " a", " b", "  a", "  c"]), max_size=300)


@given(configurations, configurations)
def test_what_is_not_shown_as_changed_is_in_both(old, new):
    lines = diff(old, new)
    went, came = ([line[1:] for line in lines if line[0] == mark] for mark in "-+")
    assert sorted(old + came) == sorted(new + went) and bool(lines) == (old != new)


def test_long_and_deep_configurations_show_only_what_changed():
    rules = ["acl", *(line for n in range(10_000) for line in (f" permit {n}", " remark"))]
    assert len(diff(rules, [line.replace("7", "x") if line.endswith("7") else line for line in rules])) == 2001
    assert diff(["a", "b"] * 10_000, ["a", "b"] * 5000 + ["b"] + ["a", "b"] * 5000) == ["+b"]
    deep = [" " * n + "a" for n in range(2000)]
    assert diff(deep, deep[:-1])[-1] == "-" + deep[-1]
