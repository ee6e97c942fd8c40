"""`keepline console`: an address that signs a browser in, with this command's own limits."""

from keepline.supervisor.cli.daemon_client import reach
from keepline.supervisor.daemon.options import Options
from keepline.supervisor.runtime.refusal import Refusal


def console(options: Options) -> int:
    if not (daemon := reach(options)):
        raise Refusal(f"no daemon runs in {options.state.path}; start one with `keepline serve --http 127.0.0.1:8023`")
    print(daemon.greet("keepline/console", options.restrictions(), options)["url"])
    return 0
