"""Has the kernel confine this process and its children for good: Landlock for files, and seccomp for the rest."""

import contextlib
import ctypes
import errno
import os
import socket
import stat
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from py_landlock import AccessFs, LandlockError, Scope, landlock_sys
from py_landlock.prctl import set_no_new_privs

from ..errors import InputError

OLDEST_LINUX = "6.2"
_STOPS_TRUNCATION, _HAS_SCOPES, _KNOWS_UNIX_SOCKETS = 3, 6, 9  # versions of Landlock

_READ = int(AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.READ_DIR)
_CONNECT = 1 << 16  # newer than the library
_FOR_A_FILE = int(AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
_EVERYTHING = (int(AccessFs.TRUNCATE) << 1) - 1
_DEVICES = int(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
_TRAPS = int(AccessFs.MAKE_SYM | AccessFs.MAKE_FIFO)

# Landlock does not guard a file's mode, times, owner or attributes. The gate sets the first two, on a run's own files.
GUARDED = ("chmod", "fchmod", "fchmodat", "utimensat")
_IGNORED = (
    *("chown", "fchown", "lchown", "fchownat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_NEWER_THAN_LIBSECCOMP = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat and file_setattr
_ABSENT = ("io_uring_setup", "keyctl", "add_key", "request_key", "utime", "utimes", "futimesat")
_SET_FILTER = 1
_WITH_A_LISTENER = 1 << 3 | 1 << 5  # and a call that it has taken up is not interrupted
_CAPABILITIES_V3 = 0x20080522


@dataclass(frozen=True)
class Rules:
    readable: list[str]
    listable: list[str]
    writable: list[str]
    shared: list[str]  # writable too, but we read there, so it may make no link or pipe for us to follow


def require_a_kernel_that_confines() -> None:
    try:
        import pyseccomp  # noqa: F401

        if landlock_sys.get_abi_version() >= _STOPS_TRUNCATION:
            return
        why = f"it needs Linux {OLDEST_LINUX} or later"
    except LandlockError as error:
        why = f"it needs Landlock, from Linux {OLDEST_LINUX} or later ({error})"
    except RuntimeError:
        why = "it needs the library libseccomp2"
    raise InputError(
        f"This machine cannot confine a stranger's code: {why}. If you have read the code and trust it, give --trust, "
        "or trust=True in a notebook."
    )


def restrict(rules: Rules) -> int:
    """Gives the descriptor on which the kernel asks the gate. The caller must hand it on, and close it."""
    program = _filter()
    set_no_new_privs()
    libc = ctypes.CDLL(None, use_errno=True)
    # Root could otherwise take a socket off the loopback interface.
    _checked(libc.capset(struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24)))
    _restrict_files(rules)
    return _load(program, libc)


def _restrict_files(rules: Rules) -> None:
    version = landlock_sys.get_abi_version()
    handled = _EVERYTHING | (_CONNECT if version >= _KNOWS_UNIX_SOCKETS else 0)
    scopes = Scope.ABSTRACT_UNIX_SOCKET | Scope.SIGNAL if version >= _HAS_SCOPES else 0
    ruleset = landlock_sys.create_ruleset(landlock_sys.RulesetAttr(handled, 0, scopes))
    write = handled & ~_DEVICES
    grants = [(rules.readable, _READ), (rules.listable, int(AccessFs.READ_DIR))]
    for paths, rights in [*grants, (rules.writable, write), (rules.shared, write & ~_TRAPS)]:
        for descriptor in _opened(paths):
            allowed = rights if stat.S_ISDIR(os.fstat(descriptor).st_mode) else rights & _FOR_A_FILE
            landlock_sys.add_rule(ruleset, landlock_sys.PathBeneathAttr(allowed, descriptor))
    landlock_sys.restrict_self(ruleset, None)
    os.close(ruleset)


def _opened(paths: list[str]) -> Iterator[int]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            yield (descriptor := os.open(path, os.O_PATH))
            os.close(descriptor)


def _filter() -> bytes:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in _IGNORED:
        calls.add_rule(seccomp.ERRNO(0), name)
    for call in (*_ABSENT, *_NEWER_THAN_LIBSECCOMP):
        calls.add_rule(seccomp.ERRNO(errno.ENOSYS), call)
    calls.add_rule(seccomp.NOTIFY, "socket", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    for name in ("connect", *GUARDED):
        calls.add_rule(seccomp.NOTIFY, name)
    with tempfile.TemporaryFile() as file:
        calls.export_bpf(file)
        file.seek(0)
        return file.read()


def number_of(call: str) -> int:
    import pyseccomp as seccomp

    return int(seccomp.resolve_syscall(seccomp.system_arch(), call))


def _load(program: bytes, libc: Any) -> int:
    """The library's own `load` keeps the listener to itself."""
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return _checked(libc.syscall(number_of("seccomp"), _SET_FILTER, _WITH_A_LISTENER, header))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
