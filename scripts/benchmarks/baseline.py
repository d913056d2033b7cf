"""Earlier commits of streamer, to measure against in the same run."""

import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE_COMMIT = "1099406"
REPOSITORY = Path(__file__).resolve().parents[2]


@cache
def _extract_commit(commit):
    directory = TemporaryDirectory()  # The cache retains it until exit.
    command = ["git", "archive", commit, "streamer", "scripts"]
    archive = subprocess.check_output(command, cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", directory.name], input=archive, check=True)
    return directory


def get_commit_environment(commit):
    """Return the variables with which Python imports `commit`, or this tree if that is None."""
    source_directory = _extract_commit(commit).name if commit else REPOSITORY
    return {"PYTHONPATH": str(source_directory), "PYTHONSAFEPATH": "1"}
