from keepline.supervisor.access.password_prompts import PASSWORD_PROMPT


def test_a_line_that_asks_for_a_password_is_told_from_others():
    asking = ["Password:", "[sudo] password for pi: ", "Enter new secret: ", "비밀번호: ", "Retype passphrase: "]
    others = ["r1#", "Username: ", "password changed", "r1#show password"]
    assert [line for line in asking + others if PASSWORD_PROMPT.search(line)] == asking
