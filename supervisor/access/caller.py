"""Who is calling, and within which limits. Limits only ever add up: each role and each allowlist must agree."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from typing import Literal

from msgspec import Struct

from keepline.protocol.errors import ToolError
from keepline.protocol.paths import PathScope, is_within
from keepline.protocol.session import Settings
from keepline.supervisor.access.hosts import is_allowed
from keepline.supervisor.config.inventory import Device
from keepline.supervisor.config.keys import Role, Roots
from keepline.supervisor.config.loading import Config

LOCAL_OWNER = "local"
_TOOL_FAMILIES = {
    "telnet": Role(tools=["telnet_*", "fleet_*", "server_status"], sees_all=True),
    "sqlite": Role(tools=["sqlite_*", "server_status"], sees_all=True),
}


class Restrictions(Struct, forbid_unknown_fields=True):
    """The command line's limits, which a relay passes on for its own connection."""

    folder: str
    role: str | None = None
    read_only: bool = False
    roots: list[str] = []
    tools: Literal["telnet", "sqlite", "essentials"] | None = None


@dataclass(frozen=True, eq=False)
class Caller:
    config: Config = field(repr=False)
    owner: str
    role_name: str
    roles: tuple[Role, ...]
    root_limits: tuple[Roots, ...]
    folder: str
    via: str  # the transport, for the audit log
    home: str | None = None  # the node that holds a token's files
    lists_essentials: bool = False  # a view of the tool list, and no limit

    @cached_property
    def is_local(self) -> bool:
        return self.owner == LOCAL_OWNER

    @cached_property
    def sees_all(self) -> bool:
        return all(role.sees_all for role in self.roles)

    @cached_property
    def is_read_only(self) -> bool:
        return any(role.read_only for role in self.roles)

    @cached_property
    def has_host_limits(self) -> bool:
        return any(role.devices is not None or role.hosts is not None for role in self.roles)

    @property
    def is_kept_from_some_hosts(self) -> bool:
        """Whether its owner may have been, with wider rights, where it may not go."""
        return self.is_local and self.has_host_limits

    @cached_property
    def confirm_rows(self) -> int | None:
        return min((role.confirm_rows for role in self.roles if role.confirm_rows is not None), default=None)

    @property
    def idle_timeout_s(self) -> float | None:
        return min((role.idle_timeout_s for role in self.roles if role.idle_timeout_s), default=None)

    def may_call(self, tool: str, *, is_read_only: bool) -> bool:
        if self.is_read_only and not is_read_only:
            return False
        return not self._tool_globs or all(any(fnmatchcase(tool, glob) for glob in globs) for globs in self._tool_globs)

    @cached_property
    def _tool_globs(self) -> list[list[str]]:
        return [role.tools for role in self.roles if role.tools is not None]

    def may_use(self, device: Device) -> bool:
        return self._device_names is None or device.name in self._device_names

    def usable_devices(self) -> list[Device]:
        return list(filter(self.may_use, self.config.inventory.devices.values()))

    @cached_property
    def _device_names(self) -> frozenset[str] | None:
        allowed = [self.config.inventory.allowed_by(role.devices) for role in self.roles if role.devices is not None]
        return reduce(frozenset.intersection, allowed) if allowed else None

    def host_allowlists(self, device: Device | None) -> tuple[tuple[str, ...], ...]:
        """A role's `hosts` bind connections by host, and its devices too unless it lists those."""
        if not device and any(role.devices is not None and role.hosts is None for role in self.roles):
            raise ToolError("denied", "this role may connect only to its devices; telnet_devices lists them")
        allowlists = [self.config.keys.telnet.allow_hosts]
        allowlists += [role.hosts for role in self.roles if not device or role.devices is None]
        return tuple(tuple(allowlist) for allowlist in allowlists if allowlist is not None)

    def may_see(self, settings: Settings) -> bool:
        """Also keeps a restricted caller off the sessions that its owner opened with wider rights."""
        if settings.owner != self.owner and not self.sees_all:
            return False
        if not self.has_host_limits:
            return True
        device = self.config.inventory.devices.get(settings.device or "")
        try:
            allowlists = self.host_allowlists(device)
            return (not device or self.may_use(device)) and is_allowed(settings.host, settings.address, allowlists)
        except ToolError:
            return False

    def may_oversee(self, owner: str, role_name: str, tool: str, target: str | None) -> bool:
        """Whether a person with these limits may read what a call does, in the audit log or in a question."""
        if not (self.sees_all or owner == self.owner) or not self.may_call(tool, is_read_only=True):
            return False
        if self.is_kept_from_some_hosts and (owner, role_name) != (self.owner, self.role_name):
            return False
        if not tool.startswith("sqlite_") or not target:
            return True
        # The config's roots come first, and bind everyone: a try at leaving them is there to be seen.
        own_limits = (roots for roots in self.root_limits[1:] if roots is not None)
        return all(roots != "client" and is_within(os.path.normpath(target), roots) for roots in own_limits)

    def needs_client_roots(self, paths: Sequence[str]) -> bool:
        if "client" in self.root_limits:
            return True
        return not self.paths.fences and not all(path.startswith(("/", "~")) for path in paths)

    @cached_property
    def paths(self) -> PathScope:
        return self.paths_with([])

    def paths_with(self, client_roots: list[str]) -> PathScope:
        allowlists = tuple(
            tuple(client_roots if roots == "client" else roots) for roots in self.root_limits if roots is not None
        )
        base, *others = (allowlists[-1] if allowlists else client_roots) or [self.folder]
        private, shared = self.config.private_paths, self.config.state.data
        return PathScope(base, allowlists, private, shared, not self.is_read_only, tuple(others))

    def restricted(self, limits: Restrictions) -> "Caller":
        """Raises `ConfigError` for a role that does not exist."""
        names = [*([limits.role] if limits.role else []), *(["viewer"] if limits.read_only else [])]
        roles = [
            *map(self.config.role, names),
            *([_TOOL_FAMILIES[limits.tools]] if limits.tools in _TOOL_FAMILIES else []),
        ]
        return replace(
            self,
            role_name="+".join(names) or self.role_name,
            roles=(*self.roles, *roles),
            root_limits=(*self.root_limits, *(role.roots for role in roles), limits.roots or None),
            folder=limits.folder,
            lists_essentials=self.lists_essentials or limits.tools == "essentials",
        )


def local_caller(config: Config, limits: Restrictions, via: str) -> Caller:
    admin = Caller(config, LOCAL_OWNER, "admin", (config.role("admin"),), (config.keys.sqlite.roots,), "/", via)
    return admin.restricted(limits)


def token_caller(config: Config, name: str, role_name: str, via: str, home: str | None = None) -> Caller:
    """Raises `ConfigError` for a role that no longer exists."""
    role, own_folder = config.role(role_name), os.path.join(config.state.data, name)
    root_limits: tuple[Roots, ...] = (config.keys.sqlite.roots, role.roots)
    # A remote client's word on its roots can narrow where it goes, and never widen it.
    if not any(isinstance(roots, list) for roots in root_limits):
        config.state.make(config.state.data, own_folder)
        root_limits = ([own_folder], *root_limits)
    return Caller(config, name, role_name, (role,), root_limits, own_folder, via, home)
