"""A command that names a config is served under that config, or not at all."""

import msgspec

from keepline.supervisor.config.identity import Identity
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.folders import named_config_file
from keepline.supervisor.runtime.refusal import Refusal

_OR_ANOTHER = "or give another --state-dir, for a daemon of its own"


class OtherConfig(Refusal):
    pass


def check_config(options: Options, told: object) -> None:
    """`told` is what the daemon said of its config when it was greeted."""
    if not (named := named_config_file(options.config)):
        return
    if not told:
        cause = f"the daemon in {options.state.path} is of an earlier release, and cannot say whether it has {named}"
        raise OtherConfig(f"{cause}; run `keepline restart`, which keeps the sessions, {_OR_ANOTHER}")
    running = msgspec.convert(told, Identity)
    if running.is_still_in(named) or (wanted := _digest(options, named)) == running.digest:
        return
    if not _restart_brings(options, running, wanted):
        raise _other_file(options, running, named)
    cause = f"{named}, or a file that it names, has changed since the daemon in {options.state.path} read its config"
    raise OtherConfig(f"{cause}; run `keepline restart`, which keeps the sessions, {_OR_ANOTHER}")


def check_restart(options: Options, told: object) -> None:
    """A restart reads the daemon's own file again. It never moves to another, which could be the laxer one."""
    if told and (named := named_config_file(options.config)):
        running = msgspec.convert(told, Identity)
        if named != running.file and not _restart_brings(options, running, _digest(options, named)):
            raise _other_file(options, running, named)


def _restart_brings(options: Options, running: Identity, wanted: str) -> bool:
    try:
        return _digest(options, running.file) == wanted
    except OtherConfig:
        return False


def _other_file(options: Options, running: Identity, named: str) -> OtherConfig:
    cause = f"the daemon in {options.state.path} takes its config from {running.file}, and {named} differs"
    same_file = "put the settings in the first and run `keepline restart`, which keeps the sessions"
    return OtherConfig(f"{cause}; {same_file}, or end the daemon and its sessions with `keepline stop`, {_OR_ANOTHER}")


def _digest(options: Options, file: str) -> str:
    from keepline.supervisor.config.loading import ConfigError, load_config

    try:
        return load_config(file, options.state).identity.digest
    except ConfigError as error:
        raise OtherConfig(str(error)) from None
