"""A virtual environment for each peer, so that its dependencies never meet ours."""

import subprocess
import sys

import platformdirs
from filelock import FileLock

# The peers average with NumPy, so they get the same one.
NUMPY = "numpy==2.4.6"


def installed(package, version):
    """The bin folder of an environment that holds the package. The first call makes it."""
    folder = platformdirs.user_cache_path("fedmedi-peers", ensure_exists=True)
    folder /= f"{package}-{version}"
    bin_folder, complete = folder / "bin", folder / "complete"
    with FileLock(f"{folder}.lock"):
        if not complete.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [bin_folder / "python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
            subprocess.run([*pip, "install", f"{package}=={version}", NUMPY], check=True)
            complete.touch()
    return bin_folder
