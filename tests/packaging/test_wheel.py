"""The wheel, built from the sdist and installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ServiceProcess

ROOT = Path(__file__).resolve().parents[2]
SOURCE_DIRECTORY = ROOT / "streamer"


def run_checked(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def list_files(package):
    files = (file for file in package.rglob("*") if file.is_file())
    return {file.relative_to(package) for file in files if "__pycache__" not in file.parts}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory with only the installed package; dependencies come from this environment."""
    dist_directory = tmp_path_factory.mktemp("dist")
    site_directory = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "sdist"]
    subprocess.run([*build, "--directory", dist_directory], cwd=ROOT, check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-compile"]
    offline_flags = ("--no-deps", "--no-index", "--no-build-isolation")
    run_checked(*install, *offline_flags, "--target", site_directory, *dist_directory.iterdir())
    copy_kernel_cache(site_directory / "streamer")
    return site_directory


def copy_kernel_cache(package):
    """Avoid compiling: numba loads a cached kernel if its source's size and mtime match."""
    for file in list_files(package):
        shutil.copystat(SOURCE_DIRECTORY / file, package / file)
    for cache_file in SOURCE_DIRECTORY.rglob("*.nb[ci]"):
        copy = package / cache_file.relative_to(SOURCE_DIRECTORY)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(cache_file, copy)


@pytest.fixture
def executable(site_directory, tmp_path, monkeypatch):
    """The installed `streamer`. Every process of the test imports the installed package."""
    monkeypatch.setenv("PYTHONPATH", os.fspath(site_directory))
    monkeypatch.chdir(tmp_path)
    module_path = run_checked(sys.executable, "-c", "import streamer; print(streamer.__file__)")
    assert Path(module_path.strip()).is_relative_to(site_directory)
    return site_directory / "bin" / "streamer"


def test_wheel_contains_every_package_file(site_directory):
    assert list_files(site_directory / "streamer") == list_files(SOURCE_DIRECTORY)
    assert (site_directory / "streamer" / "py.typed").exists()


def test_installed_mine_prints_rules(executable):
    Path("baskets.txt").write_text("tea jam\ntea jam\ntea\n")
    assert "jam → tea" in run_checked(executable, "mine", "baskets.txt")


def test_installed_demo_prints_dashboard_url(executable):
    output = run_checked(executable, "demo", "--listen", "127.0.0.1:0", "--duration", "2s")
    assert "The dashboard is at http://127.0.0.1:" in output


def test_installed_run_serves_dashboard_assets(executable, tmp_path):
    with ServiceProcess(tmp_path / "state") as service:
        assert service.post_events([{"id": 1, "items": ["tea"]}])["accepted"] == 1
        page = service.http.get("/").raise_for_status().text
        assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css|svg))"', page)
        assert assets
        for asset in assets:
            service.http.get(asset).raise_for_status()
