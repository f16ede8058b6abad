"""The optional libraries of sinks, and how to install one that is missing."""

import shlex
import shutil
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def require_extra(extra: str, library: str, key: str) -> None:
    """Refuses the config's `key` unless the extra's `library` can be imported."""
    if not find_spec(library):
        raise ValueError(f"`{key}` needs the extra `{extra}`: {_install_command(extra)}")


def _install_command(extra: str) -> str:
    # It names the extra's libraries: on PyPI, the sweeper's own name is anyone's to take.
    declared = (line.partition(";") for line in requires("platform-sweeper") or ())
    wanted = [name.strip() for name, _, marker in declared if f'"{extra}"' in marker]
    return shlex.join([*_installer(), *wanted])


def _installer() -> list[str]:
    """For this environment, which has no pip of its own if uv made it, or in the image."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    return ["pip", "--python", sys.executable, "install"]
