import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.demo.running import running
from tests.observe.made_up import get, scrape

ROOT = Path(__file__).parents[2]


def lend_compiled_code(installed):
    """Saves compiling the same source twice. Numba takes a cache only if its source has kept its time stamp."""
    package = ROOT / "stream/mahalo"
    for cached in package.rglob("*.nb[ci]"):
        copy = installed / cached.relative_to(package)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(cached, copy)
    for module in installed.rglob("*.py"):
        shutil.copystat(package / module.relative_to(installed), module)


@pytest.mark.timeout(600)  # It installs every dependency and may compile the model.
def test_a_wheel_installed_elsewhere_scores_a_topic_and_serves_its_page(kafka, tmp_path, monkeypatch):
    """Only the declared dependencies are installed, from the package index."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, mahalo = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/mahalo"
    subprocess.run([pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([pip, "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl")], check=True)
    lend_compiled_code(*tmp_path.glob("venv/lib/*/site-packages/mahalo"))
    subprocess.run([mahalo, "demo", "--duration", "0", "--port", "0"], cwd=tmp_path, check=True)  # It may compile.

    with running("demo", "--brokers", kafka.address, "--port", "0", program=[mahalo], cwd=tmp_path) as demo:
        demo.prints(r"FIRING demo / (.*\n)+mahalo-demo\[\d\]@\d+")
        assert scrape(demo.url)["alarms_total",] > 0
        assert "Open incidents" in get(demo.url)
