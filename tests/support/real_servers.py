"""Real Telnet servers, a boot loader and services with no prompt, each started on loopback without root.

telnetlib3 comes with the `test` extra, and the others from the Debian packages that `.ci/run` lists.
The shells ask for no password, so this is for test machines only.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.waiting import PATIENCE_S, reserved_port

FRR_PASSWORD, FRR_ENABLE_PASSWORD = "zebra", "secret"
OPENVPN_PASSWORD = "open-sesame"
SHELL_PROMPTS = {"inetutils": "inet$", "busybox": "board#", "ser2net": "console#"}

_U_BOOT = Path("/usr/lib/u-boot/qemu_arm/u-boot.bin")
_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin", "/usr/lib/frr"])


class MissingServer(Exception):
    """Its message names what to install."""


def _program(name, package):
    if not (path := shutil.which(name, path=_PATH)):
        raise MissingServer(f"{name} is not installed; it comes with {package}")
    return path


def _shell(folder, name, *program):
    """An executable that gives a clean interactive shell, to stand in for login."""
    variables = ["PATH=/usr/bin:/bin", f"HOME={folder}", "TERM=vt100", f"PS1={SHELL_PROMPTS[name]} "]
    command = shlex.join(["env", "-i", "--default-signal", *variables, *program, "-i"])
    path = folder / "shell"
    path.write_text(f"#!/bin/sh\nexec {command}\n")
    path.chmod(0o700)
    return path


def _inetutils(folder, port, start):
    telnetd = f"{_program('telnetd', 'inetutils-telnetd')} -h -E {_shell(folder, 'inetutils', '/bin/sh')}"
    # With nofork, telnetd gets the TCP socket itself, whose peer it looks up.
    start(_program("socat", "socat"), f"TCP4-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork", f"EXEC:{telnetd},nofork")


def _busybox(folder, port, start):
    busybox = _program("busybox", "busybox-static")
    if b"telnetd" not in subprocess.check_output([busybox, "--list"]).split():
        raise MissingServer("this busybox has no telnetd; the one in busybox-static has")
    (folder / "issue").write_text("Test board\n")
    shell = _shell(folder, "busybox", busybox, "ash")
    start(busybox, "telnetd", "-F", "-K", "-b", f"127.0.0.1:{port}", "-f", folder / "issue", "-l", shell)


def _frr(folder, port, start):
    (folder / "conf").write_text(f"hostname r1\npassword {FRR_PASSWORD}\nenable password {FRR_ENABLE_PASSWORD}\n")
    no_routing = ["--skip_runas", "--no_zebra", "--no_kernel", "--bgp_port=0"]
    files = ["-f", folder / "conf", "-i", folder / "pid", "--vty_socket", folder, "--log", f"file:{folder}/log"]
    start(_program("bgpd", "frr"), *no_routing, *files, "--vty_addr=127.0.0.1", f"--vty_port={port}")


def _ser2net(folder, port, start):
    ser2net, tty, shell = _program("ser2net", "ser2net"), folder / "tty", _shell(folder, "ser2net", "/bin/sh")
    cable = start(_program("socat", "socat"), f"PTY,link={tty},rawer", f"EXEC:{shell},pty,setsid,ctty,stderr,sane")
    _await(tty.exists, cable)
    (folder / "conf.yaml").write_text(
        "connection: &console\n"
        f"  accepter: telnet(rfc2217),tcp,127.0.0.1,{port}\n"
        f"  connector: serialdev(nouucplock),{tty},115200n81,local\n"
    )
    start(ser2net, "-n", "-c", folder / "conf.yaml", "-P", folder / "pid")


def _telnetlib3(folder, port, start):
    start(_program("telnetlib3-server", "telnetlib3"), "--loglevel=warning", "127.0.0.1", str(port))


def _u_boot(folder, port, start):
    """A board stopped at its prompt, with RAM from 0x40000000. Its serial port is plain TCP, for one client."""
    qemu = _program("qemu-system-arm", "qemu-system-arm")
    if not _U_BOOT.exists():
        raise MissingServer(f"{_U_BOOT} is not installed; it comes with u-boot-qemu")
    board = ["-machine", "virt", "-nodefaults", "-nic", "none", "-display", "none", "-bios", _U_BOOT]
    # With wait=on, the board is powered by the first connection, so the countdown cannot be missed.
    process = start(qemu, *board, "-serial", f"tcp:127.0.0.1:{port},server=on,wait=on,nodelay=on")
    _await(lambda: _is_listening(port), process)
    with socket.create_connection(("127.0.0.1", port), timeout=60) as console:
        _read_until(console, b"stop autoboot")
        console.sendall(b" ")
        _read_until(console, b"\n=> ")


def _memcached(folder, port, start):
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    start(_program("memcached", "memcached"), *user, "--listen=127.0.0.1", f"--port={port}", "--threads=1")


def _openvpn(folder, port, start):
    """The management port of a daemon that is held before it opens any tunnel."""
    password = folder / "password"
    password.touch(0o600)
    password.write_text(f"{OPENVPN_PASSWORD}\n")
    management = ["--management", "127.0.0.1", str(port), password, "--management-hold"]
    start(_program("openvpn", "openvpn"), *management, "--dev", "null", "--verb", "0")


_LAUNCHERS = {
    "inetutils": _inetutils,
    "busybox": _busybox,
    "frr": _frr,
    "ser2net": _ser2net,
    "telnetlib3": _telnetlib3,
    "u-boot": _u_boot,
    "memcached": _memcached,
    "openvpn": _openvpn,
}


def _await(is_ready, process):
    deadline = time.monotonic() + PATIENCE_S
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start")
        time.sleep(0.01)


def _read_until(connection, text):
    received = b""
    while text not in received:
        if not (more := connection.recv(4096)):
            raise RuntimeError(f"the connection closed before {text!r}, after {received!r}")
        received += more


def _is_listening(port):
    """Asks the kernel, since a trial connection would use up a console's only line."""
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)


def _stop(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def real_server(name):
    """Gives the port. Raises `MissingServer`, for a test to skip with."""
    with reserved_port() as port, tempfile.TemporaryDirectory(prefix="kl") as folder, contextlib.ExitStack() as stack:
        processes = []

        def start(*command):
            processes.append(subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True))
            stack.callback(_stop, processes[-1])
            return processes[-1]

        _LAUNCHERS[name](Path(folder), port, start)
        _await(lambda: _is_listening(port), processes[-1])
        yield port
