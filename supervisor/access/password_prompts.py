"""Whether a device is asking for a password."""

import re

# Whether a last line asks for a password. It errs on the side of yes.
PASSWORD_PROMPT = re.compile(
    r"(?i)(?:pass ?(?:word|phrase|code)|passwd|\bsecret|\bpin\b|kennwort|passwort|mot de passe|contraseña|senha"
    r"|пароль|密码|密碼|口令|パスワード|비밀번호|암호)(?:[^\n]{0,80}[:：?]|\s?>)\s*\Z"
)
