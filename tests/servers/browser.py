"""Headless Chromium, driven by Selenium."""

import os
import shutil

from tests.servers import unavailable

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
)


def chromium(width=1280, height=900):
    """A WebDriver. Use it in a `with` block, which closes the browser."""
    from selenium import webdriver

    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        unavailable("Chromium is missing: apt-get install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*_FLAGS.split(), f"--window-size={width},{height}"]:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root with its sandbox.
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def errors(page):
    """The console's errors since the last call: exceptions, failed loads and blocked content."""
    return [entry["message"] for entry in page.get_log("browser") if entry["level"] == "SEVERE"]
