import subprocess
import sys
from pathlib import Path

from tests.demo.running import running
from tests.observe.made_up import get, scrape

ROOT = Path(__file__).parents[2]


def test_a_wheel_installed_elsewhere_scores_a_topic_and_serves_its_page(kafka, tmp_path):
    """Only the declared dependencies are installed, from the package index."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, mahalo = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/mahalo"
    subprocess.run([pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([pip, "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl")], check=True)

    with running("demo", "--brokers", kafka.address, "--port", "0", program=[mahalo], cwd=tmp_path) as demo:
        demo.prints(r"FIRING demo / (.*\n)+mahalo-demo\[\d\]@\d+")
        assert scrape(demo.url)["alarms_total",] > 0
        assert "Open incidents" in get(demo.url)
