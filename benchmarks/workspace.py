"""The work folder, which keeps environments, data and results between runs.

Only the standard library is used here, as this runs before any environment exists.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = PACKAGE.parent


class SetupError(Exception):
    """Something that a run needs is missing or did not start."""


def progress(message: str) -> None:
    """Standard output is kept for the report."""
    print(message, file=sys.stderr, flush=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def require_program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise SetupError(f"`{name}` is needed, and is not on PATH")
    return Path(found)


def make_once(folder: Path, make: Callable[[Path], object], recipe: str = "") -> Path:
    """Makes a folder, unless an earlier run finished it from the same recipe."""
    stamp = folder / ".complete"
    if not stamp.exists() or stamp.read_text() != recipe:
        progress(f"Making {folder}")
        if folder.exists():
            shutil.rmtree(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        make(folder)
        stamp.write_text(recipe)
    return folder


def pinned_packages(requirements: Path) -> str:
    """The text of a requirements file, with the files that it includes."""
    return "\n".join(
        pinned_packages(requirements.with_name(line[3:])) if line.startswith("-r ") else line
        for line in requirements.read_text().splitlines()
    )


@dataclass(frozen=True)
class Workspace:
    root: Path

    def data(self, name: str, make: Callable[[Path], object]) -> Path:
        return make_once(self.root / "data" / name, make)

    def python(self, environment: str) -> Path:
        """The interpreter of a virtual environment that holds requirements/<environment>.txt."""
        requirements = PACKAGE / "requirements" / f"{environment}.txt"

        def install(folder: Path) -> None:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            pip: list[str | Path] = [folder / "bin/python", "-m", "pip"]
            options = ["install", "--quiet", "--no-compile", "--requirement"]
            subprocess.run([*pip, *options, requirements], check=True, stdout=sys.stderr)

        folder = self.root / "venvs" / environment
        return make_once(folder, install, pinned_packages(requirements)) / "bin/python"

    def conda(self, name: str, *packages: str) -> Path:
        """The prefix of an environment with these packages from conda-forge."""

        def install(folder: Path) -> None:
            create = ["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]
            micromamba = require_program("micromamba")
            subprocess.run([micromamba, *create, folder, *packages], check=True, stdout=sys.stderr)

        return make_once(self.root / "programs" / name, install, " ".join(packages))
