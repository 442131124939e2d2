"""Linux 5.13 and later: a thread, and those that it starts, may change files in one folder only."""

from __future__ import annotations

import os
import struct

from .. import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
#: From REMOVE_DIR to MAKE_SYM.
_REMOVE_AND_MAKE = 0x1FF0


def restrict(scratch: str) -> bool:
    """False if the system has no Landlock."""
    version = linux.call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (version >= 2) | _TRUNCATE * (version >= 3)
    ruleset = linux.call(_CREATE_RULESET, struct.pack("Q", rights), 8, 0) if version > 0 else -1
    if ruleset < 0:
        return False
    for path, allowed in ((scratch, rights), (os.devnull, rights & (_WRITE_FILE | _TRUNCATE))):
        place = os.open(path, os.O_PATH)
        linux.call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    restricted = linux.call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return restricted
