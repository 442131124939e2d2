"""Who may use a file on Windows, where a mode says nothing of that. Errors are OSError."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from ctypes import byref, c_void_p, c_wchar_p
from dataclasses import dataclass
from typing import Any

#: The system and the administrators, who can take any file; and two names for a file's owner.
_TRUSTED = frozenset(("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"))
_EVERYONE = "S-1-1-0"
#: To write, append, delete a child, delete, change the list or the owner; generic all and write.
_CHANGES = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
_FILE, _OWNER, _LIST, _NOT_INHERITED = 1, 0x1, 0x4, 0x80000000
#: Kinds of entry: plain, and with a condition.
_ALLOWS = (0, 9)
_FOR_CHILDREN_ONLY = 0x8
_ENTRY = struct.Struct("<BBHI")
_THIS_PROCESS, _QUERY, _USER = c_void_p(-1), 0x8, 1

_security: Any
_system: Any
if sys.platform == "win32":
    _security, _system = (ctypes.WinDLL(n, use_last_error=True) for n in ("advapi32", "kernel32"))
    _error, _last_error = ctypes.WinError, ctypes.get_last_error
else:
    _error, _last_error = OSError, ctypes.get_errno


@dataclass(frozen=True)
class Access:
    """Of those who are neither this user nor the system's own, each by its security id."""

    foreign_owner: str | None
    writers: frozenset[str]
    #: With any right at all, to it or to what is made in it.
    users: frozenset[str]


def read(path: str) -> Access:
    owner, entries, whole = c_void_p(), c_void_p(), c_void_p()
    parts = (byref(owner), None, byref(entries), None, byref(whole))
    if code := _security.GetNamedSecurityInfoW(path, _FILE, _OWNER | _LIST, *parts):
        raise _error(code)
    try:
        ours, whose = _TRUSTED | {this_user()}, _name(owner) if owner else _EVERYONE
        # With no list at all, as on FAT, anyone may do anything.
        rights = _rights(entries) if entries else [(_EVERYONE, _CHANGES)]
    finally:
        _system.LocalFree(whole)
    return Access(
        None if whose in ours else whose,
        frozenset(who for who, mask in rights if mask & _CHANGES) - ours,
        frozenset(who for who, _ in rights) - ours,
    )


def make_private(folder: str) -> None:
    """With all that is in it, or is made in it later."""
    replace(folder, "".join(f"(A;OICI;FA;;;{who})" for who in (this_user(), "SY", "BA")))


def replace(path: str, rights: str) -> None:
    """`rights` are entries in SDDL. Nothing is inherited beside them."""
    whole, entries, flag = c_void_p(), c_void_p(), ctypes.c_int()
    parse = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    _check(parse(f"D:P{rights}", 1, byref(whole), None))
    try:
        _check(_security.GetSecurityDescriptorDacl(whole, byref(flag), byref(entries), byref(flag)))
        what = ctypes.c_uint32(_LIST | _NOT_INHERITED)
        if code := _security.SetNamedSecurityInfoW(path, _FILE, what, None, None, entries, None):
            raise _error(code)
    finally:
        _system.LocalFree(whole)


@functools.lru_cache(maxsize=None)
def this_user() -> str:
    token, size, user = c_void_p(), ctypes.c_uint32(), ctypes.create_string_buffer(256)
    _check(_security.OpenProcessToken(_THIS_PROCESS, _QUERY, byref(token)))
    try:
        _check(_security.GetTokenInformation(token, _USER, user, len(user), byref(size)))
    finally:
        _system.CloseHandle(token)
    return _name(c_void_p.from_buffer(user))


def _rights(entries: c_void_p) -> list[tuple[str, int]]:
    """What each entry allows on the file itself. A denial can only take from that."""
    rights: list[tuple[str, int]] = []
    entry, index = c_void_p(), 0
    while _security.GetAce(entries, index, byref(entry)) and entry.value:
        kind, flags, _, mask = _ENTRY.unpack(ctypes.string_at(entry.value, _ENTRY.size))
        if kind in _ALLOWS:
            who = _name(c_void_p(entry.value + _ENTRY.size))
            rights.append((who, 0 if flags & _FOR_CHILDREN_ONLY else mask))
        index += 1
    return rights


def _name(security_id: c_void_p) -> str:
    text = c_wchar_p()
    _check(_security.ConvertSidToStringSidW(security_id, byref(text)))
    try:
        return str(text.value)
    finally:
        _system.LocalFree(text)


def _check(succeeded: int) -> None:
    if not succeeded:
        raise _error(_last_error())
