import shutil
from itertools import count

import numpy as np
import pytest


@pytest.fixture
def line():
    """Rows whose raw cost is a narrow valley."""
    random = np.random.default_rng(0)
    x = random.uniform(5, 20, 80)
    return x, 1.2 * x - 4 + random.normal(size=80)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no browser: install Chromium and put it on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def visit(tab, tmp_path):
    """Opens the report of a result. The test fails if the page logs anything or asks for anything."""
    numbers, trouble, files = count(), [], set()
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error.stack),
        "request": lambda request: request.url in files or trouble.append(request.url),
    }

    def open_report(result, width=1200, **options):
        path = tmp_path / f"{next(numbers)}.html"
        result.report(path, **options)
        files.add(path.as_uri())
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        assert trouble == []
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    tab.evaluate("new Promise(requestAnimationFrame)")
    tab.emulate_media(media="screen", color_scheme="light")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []
