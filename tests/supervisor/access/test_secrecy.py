import pytest

from keepline.supervisor.access.secrecy import without_secrets, without_settings_of_secrets


@pytest.mark.parametrize(
    "line",
    [
        "enable secret 5 {}",
        "username ops password {} role admin",
        "snmp-server community {} ro",
        "password cipher {}",
        "export DB_PASSWORD={}",
        "client --password {} --verbose",
    ],
)
@pytest.mark.parametrize("secret", ["a;b$1", '"two words"'])
def test_the_word_after_a_keyword_is_hidden(line, secret):
    assert without_settings_of_secrets(line.format(secret)) == line.format("********")


def test_other_text_is_left_alone():
    text = "service password-encryption\nPassword:\nshow secrets now"
    assert without_settings_of_secrets(text) == text


def test_a_secret_that_contains_another_is_hidden_whole():
    assert without_secrets("zebra-enable", ["zebra", None, "zebra-enable"]) == "********"
