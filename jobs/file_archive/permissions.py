"""Reads and restores the permissions of a file or a folder."""

import os
import stat
import sys
from contextlib import suppress

import msgspec

_ACL = "system.posix_acl_access"


class Permissions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The mode, user, group and ACL of a file or a folder."""

    mode: int
    uid: int
    gid: int
    acl: bytes | None = None  # Linux's access ACL, whose mask is in the mode's group bits


def read(file: int) -> Permissions:
    found, acl = os.fstat(file), None
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            acl = os.getxattr(file, _ACL)
    return Permissions(stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid, acl)


def apply(file: int, wanted: Permissions) -> None:
    """Set as much as this process may, and never give anyone more access than they had."""
    for uid in (wanted.uid, -1):
        with suppress(OSError):
            os.fchown(file, uid, wanted.gid)
            break
    found, mode = os.fstat(file), wanted.mode
    if found.st_uid != wanted.uid:
        mode &= ~stat.S_ISUID  # it would run with our rights, not the owner's
    if found.st_gid != wanted.gid or not _set_acl(file, wanted.acl):
        # The group's bits would be for other people, so they get no more than anyone.
        mode &= ~(stat.S_ISGID | stat.S_IRWXG) | (mode & stat.S_IRWXO) << 3
    os.fchmod(file, mode)


def _set_acl(file: int, acl: bytes | None) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            if acl is None:
                os.removexattr(file, _ACL)  # one that it has inherited from its folder
            else:
                os.setxattr(file, _ACL, acl)
            return True
    return acl is None
