"""A Keepline installation of a test's own: its config file, state folder and working folder."""

import os
import subprocess

from support.client import KEEPLINE, PATIENCE_S, StdioClient


class Home:
    def __init__(self, folder):
        self.folder = folder
        self.program = KEEPLINE
        self.state = folder / "state"
        self.config = folder / "config.toml"
        self.log = folder / "stderr.log"
        self.env = os.environ | {"KEEPLINE_STATE_DIR": str(self.state), "KEEPLINE_CONFIG": str(self.config)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile Keepline again
        self.config.touch()
        self._clients = []

    def launch(self, *arguments, config=None, **options):
        """A client of `keepline ARGUMENTS`; with `relay`, of the daemon."""
        if config is not None:
            self.config.write_text(config)
        with self.log.open("ab") as log:
            client = StdioClient([*self.program, *arguments], env=self.env, cwd=self.folder, stderr=log, **options)
        self._clients.append(client)
        return client

    def run(self, *arguments, status=0, **options):
        """Runs a command to its end, and checks its exit status."""
        command = [*self.program, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_S, **options
        )
        assert done.returncode == status, done
        return done

    def logged(self):
        logs = [self.log, self.state / "daemon.log"]
        return "".join(log.read_text(errors="replace") for log in logs if log.exists())

    def close(self):
        for client in self._clients:
            client.close()
        if (self.state / "daemon.lock").exists():
            self.run("stop")
        assert "Traceback" not in (logged := self.logged()), logged
