import pytest

from keepline.supervisor.access.secrecy import without_secrets, without_settings_of_secrets


@pytest.mark.parametrize(
    "line",
    [
        "enable secret 5 {}",
        "username ops password {} role admin",
        "snmp-server community {} ro",
        "password cipher {}",
        "tacacs-server key {}",
        "radius-server host 10.0.0.1 auth-port 1812 key 7 {}",
        " key 7 {}",
        "radius-server host h test username u password {0} key 7 {0}",
        "crypto isakmp key {} address 10.0.0.1",
        "pre-shared-key address 10.0.0.1 key {}",
        "pre-shared-key local {}",
        "ip ospf message-digest-key 1 md5 {}",
        "ntp authentication-key 100 md5 {} 7",
        "snmp-server user ops noc v3 auth sha {0} priv aes 128 {0}",
        "snmp-agent community read cipher {}",
        "username ops secret sha512 {}",
        "enable password level 15 {}",
        "local-user ops password irreversible-cipher {}",
        "wpa-psk ascii 0 {}",
        "export API_KEY={}",
        "export DB_PASSWORD={}",
        "client --password {} --verbose",
    ],
)
@pytest.mark.parametrize("secret", ["a;b$1", '"two words"'])
def test_the_word_after_a_keyword_is_hidden(line, secret):
    assert without_settings_of_secrets(line.format(secret)) == line.format("********")


def test_other_text_is_left_alone():
    text = "service password-encryption\nPassword:\nshow secrets now\nkey chain k\n key 7\ncrypto key zeroize rsa"
    assert without_settings_of_secrets(text) == text


def test_a_secret_that_contains_another_is_hidden_whole():
    assert without_secrets("zebra-enable", ["zebra", None, "zebra-enable"]) == "********"
