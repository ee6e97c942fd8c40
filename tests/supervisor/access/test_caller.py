import pytest

from keepline.protocol.errors import ToolError
from keepline.supervisor.access.caller import token_caller
from keepline.supervisor.config.loading import load_config
from keepline.supervisor.runtime.folders import StateFolder


def test_a_tokens_client_roots_narrow_its_own_folder_and_never_widen_it(tmp_path):
    (file := tmp_path / "config.toml").write_text('[roles.editor]\nroots = "client"')
    config = load_config(str(file), StateFolder(str(tmp_path / "state")))
    own = f"{config.state.data}/ci"
    paths = token_caller(config, "ci", "editor", "http").paths_with([f"{own}/project", str(tmp_path / "outside")])
    assert paths.resolve("a.db") == f"{own}/project/a.db"
    for path in (f"{own}/a.db", str(tmp_path / "outside" / "a.db")):
        with pytest.raises(ToolError, match="outside the allowed folders"):
            paths.resolve(path)
