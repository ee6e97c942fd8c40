import codecs
import contextlib

import pytest
from webencodings import LABELS

from keepline.protocol.charsets import codec_name
from keepline.protocol.rendering import text_decoder

SEQUENCES = [bytes([a]) for a in range(256)] + [bytes([a, b]) for a in range(128, 256) for b in range(0x40, 256)]


def changed_meanings():
    pairs = set()
    for label in LABELS:
        with contextlib.suppress(LookupError):
            pairs.add((codecs.lookup(label).name, codecs.lookup(codec_name(label)).name))
    return sorted((old, new) for old, new in pairs if old != new)


@pytest.mark.parametrize(
    ("label", "text", "data"),
    [
        ("EUC-KR", "똠방", b"\x8c\x63\xb9\xe6"),
        ("ks_c_5601-1987", "똠", b"\x8c\x63"),
        ("gb2312", "镕€ a", b"\xe9\x46\x80 a"),
        ("shift_jis", "①髙", b"\x87\x40\xee\xe0"),
        ("euc-jp", "①髙あ", b"\xad\xa1\xfc\xe2\xa4\xa2"),
        ("big5", "嘅€碁", b"\x9d\xef\xa3\xe1\xf9\xd6"),
        ("latin1", "€\x81é", b"\x80\x81\xe9"),
        ("ascii", "“a”", b"\x93a\x94"),
        ("latin-1", "\x80", b"\x80"),
        ("cp437", "░", b"\xb0"),
    ],
)
def test_a_name_means_what_it_means_in_a_browser_or_else_in_python(label, text, data):
    name = codec_name(label)
    decoder = text_decoder(name)
    assert text.encode(name) == data and data.decode(name) == text
    assert "".join(decoder.decode(bytes([byte])) for byte in data) == text


def test_gbk_reads_all_of_gb18030_and_writes_only_its_own():
    name = codec_name("gbk")
    assert "한".encode("gb18030").decode(name) == "한"
    with pytest.raises(UnicodeEncodeError):
        "한".encode(name)
    assert "한€".encode(name, "replace") == b"?\x80" and b"\xff!".decode(name, "replace") == "\ufffd!"


@pytest.mark.parametrize(("old", "new"), changed_meanings())
def test_whatever_pythons_codec_of_that_name_could_read_and_write_still_can_be(old, new):
    for sequence in SEQUENCES:
        if len(character := sequence.decode(old, "replace")) == 1 and character.encode(old, "ignore") == sequence:
            assert character.encode(new)
            # Big5 has some characters twice, and writes one of the two.
            again = sequence.decode(new).encode(new)
            assert again == sequence or (old == "big5" and again.decode(new) == sequence.decode(new))


def test_every_label_resolves_once_and_for_all():
    assert all(codec_name(name := codec_name(label)) == name for label in LABELS)
    assert [codec_name(name) for name in ("utf-16", "iso-2022-kr", "\ud800")] == ["utf-16", "iso-2022-kr", "\ud800"]
