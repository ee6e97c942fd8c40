"""What every command that runs a supervisor does first."""

import msgspec

from keepline.supervisor.access.caller import Caller, Restrictions, local_caller
from keepline.supervisor.config.loading import ConfigError, load_config
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.refusal import Refusal


def configured_caller(options: Options, via: str, *, roots_replace: bool = True) -> Caller:
    """The local user, with the config. On a server `--root` replaces `sqlite.roots`; on `call` it only narrows."""
    limits = msgspec.convert(options.restrictions(), Restrictions)
    try:
        config = load_config(options.config, options.state)
        if roots_replace and limits.roots:
            config.keys.sqlite.roots, limits.roots = limits.roots, []
        return local_caller(config, limits, via)
    except ConfigError as error:
        raise Refusal(str(error)) from None
