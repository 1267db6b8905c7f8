"""Answers for the calls that Landlock does not cover. It tells ports apart but not hosts, and guards no modes.

Each TCP socket is made here and tied to the loopback interface, so nothing that is sent on it can leave the machine.
"""

import contextlib
import ctypes
import errno
import fcntl
import ipaddress
import os
import select
import socket
import struct
from pathlib import Path

from .kernel import GUARDED, Rules, number_of

# From linux/seccomp.h.
_RECEIVE, _ANSWER, _HAND_OVER = 0xC0502100, 0xC0182101, 0x40182103
_QUESTION = struct.Struct("QIIiIQ6Q")
_CARRY_ON, _AS_THE_RESULT = 1, 2
_LONGEST_ADDRESS, _LONGEST_PATH, _TWO_TIMES = 128, 4096, 32  # bytes
_CURRENT_FOLDER = -100


def keep_gate(listener: int, rules: Rules, refusals: Path) -> None:
    """Until the last confined process is gone. Each address that is refused gets a line in `refusals`."""
    calls, said = {number_of(name): name for name in ("socket", "connect", *GUARDED)}, set[str]()
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with contextlib.suppress(OSError):  # the process was killed meanwhile
            question = bytearray(_QUESTION.size)
            fcntl.ioctl(listener, _RECEIVE, question)
            key, pid, _, number, _, _, *given = _QUESTION.unpack(question)
            try:
                if calls[number] == "socket":
                    _make_socket(listener, key, *given[:3])
                elif calls[number] != "connect":
                    _change_file(pid, calls[number], given, rules)
                    _answer(listener, key)
                elif refused := _refusal(pid, _memory_of(pid, given[1], min(given[2], _LONGEST_ADDRESS)), rules):
                    if refused not in said and not refused.startswith("/"):  # libc tries several system services
                        said.add(refused)
                        with refusals.open("a") as file:
                            print(refused, file=file)
                    _answer(listener, key, errno.EACCES)
                else:
                    _answer(listener, key, flags=_CARRY_ON)
            except (OSError, ValueError, OverflowError, struct.error) as error:
                _answer(listener, key, getattr(error, "errno", None) or errno.EINVAL)


def _answer(listener: int, key: int, error: int = 0, flags: int = 0) -> None:
    fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", key, 0, -error, flags))


def _is_its_own(path: Path, rules: Rules) -> bool:
    return any(map(path.is_relative_to, rules.writable + rules.shared)) and not path.is_relative_to("/dev")


def _change_file(pid: int, call: str, given: list[int], rules: Rules) -> None:
    """On its behalf, so that the file which is checked is the one that changes. Any other stays as it is."""
    folder, name, change = {"chmod": [_CURRENT_FOLDER, *given], "fchmod": [given[0], 0, given[1]]}.get(call, given)[:3]
    folder = ctypes.c_int(folder).value
    start = Path(f"/proc/{pid}", "cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}")
    text = os.fsdecode(_memory_of(pid, name, _LONGEST_PATH).partition(b"\0")[0]) if name else ""
    descriptor = os.open(start / text.replace("/proc/self/", f"/proc/{pid}/"), os.O_PATH)
    try:
        if not _is_its_own((target := Path(f"/proc/self/fd/{descriptor}")).readlink(), rules):
            return
        if call == "utimensat":
            times = _memory_of(pid, change, _TWO_TIMES) if change else None
            ctypes.CDLL(None).utimensat(_CURRENT_FOLDER, bytes(target), times, 0)
        else:
            target.chmod(change & 0o777)
    finally:
        os.close(descriptor)


def _make_socket(listener: int, key: int, family: int, kind: int, protocol: int) -> None:
    is_stream = kind & ~(socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC) == socket.SOCK_STREAM
    if (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE):  # how libraries list the interfaces
        _answer(listener, key, flags=_CARRY_ON)
    elif family in (socket.AF_INET, socket.AF_INET6) and is_stream and protocol in (0, socket.IPPROTO_TCP):
        with socket.socket(family, kind) as made:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            flags = os.O_CLOEXEC if kind & socket.SOCK_CLOEXEC else 0
            fcntl.ioctl(listener, _HAND_OVER, struct.pack("QIIII", key, _AS_THE_RESULT, made.fileno(), 0, flags))
    else:
        _answer(listener, key, errno.EACCES)


def _memory_of(pid: int, start: int, length: int) -> bytes:
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, start)


def _refusal(pid: int, address: bytes, rules: Rules) -> str | None:
    """The address in words, unless it is on loopback or is a socket of the run's own."""
    [family] = struct.unpack_from("H", address)
    if family == socket.AF_UNIX and (name := os.fsdecode(address[2:].partition(b"\0")[0])):
        path = Path(os.path.realpath(Path(f"/proc/{pid}/cwd", name)))
        return None if _is_its_own(path, rules) else str(path)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
    host = getattr(host, "ipv4_mapped", None) or host
    return None if host.is_loopback or host.is_unspecified else f"{host}, port {int.from_bytes(address[2:4])}"
