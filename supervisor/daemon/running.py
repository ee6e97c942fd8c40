"""The daemon's life under trio: adopt, serve, then stop or give way to a successor."""

import signal
import socket
from collections.abc import Callable
from typing import NoReturn

import trio

from keepline.supervisor import VERSION
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.actors.launch import Launched
from keepline.supervisor.cli.options import Options, Refusal
from keepline.supervisor.core import open_core
from keepline.supervisor.daemon.local import LocalSocket
from keepline.supervisor.events import log
from keepline.supervisor.frontend.server import Frontend

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_SETTLE_S = 5


class Daemon:
    def __init__(
        self,
        options: Options,
        caller: Caller,
        listeners: dict[str, socket.socket],
        check_config: Callable[[], object],
        replace: Callable[[], NoReturn],
    ) -> None:
        self._options = options
        self._caller = caller
        self._listeners = listeners
        self._check_config = check_config
        self._replace = replace
        self._serving = trio.CancelScope()
        self._is_restarting = False

    async def run(self, launched: Launched) -> None:
        with trio.open_signal_receiver(*_SIGNALS) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            async with open_core(self._caller.config, launched, is_daemon=True) as core:
                frontend = Frontend(core)
                local = LocalSocket(frontend, self._caller, self.restart)
                sessions, path = len(core.registry.sessions), core.config.state.socket
                log.info("Keepline %s serves %s, with %d sessions adopted", VERSION, path, sessions)
                with self._serving:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(local.serve, self._listeners["local"])
                        async for number in signals:
                            self._hear(number)
                log.info("restarting" if self._is_restarting else "stopping")
                if self._is_restarting:
                    with trio.move_on_after(_SETTLE_S):
                        await core.registry.settled()
                    await core.stop_pools()
                    self._replace()

    def restart(self) -> None:
        """Raises `Refusal`, and carries on, if a successor could not start."""
        self._check_config()
        self._is_restarting = True
        self._serving.cancel()

    def _hear(self, number: int) -> None:
        if number != signal.SIGHUP:
            self._is_restarting = False
            self._serving.cancel()
            return
        try:
            self.restart()
        except Refusal as refusal:
            log.error("not restarting: %s", refusal)
