"""Make the README's picture from a real report. Run `python docs/images/make_picture.py`, with Chromium on the PATH."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import downslope

HERE = Path(__file__).resolve().parent
PENGUINS = HERE.parent.parent / "examples" / "penguins.csv"


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("Install Chromium, and put it on the PATH.")
    features = ["bill_length_mm", "flipper_length_mm"]
    fit = downslope.fit(PENGUINS, target="body_mass_g", features=features, standardize=True, lang="en")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder) / "report.html"
        fit.report(report)
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1200, "height": 1200}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        page.select_option("#pair-0", label=features[0])
        page.check("#race")
        for field, value in [(".start >> nth=0", "700"), (".start >> nth=1", "450"), ("#rate-number", "0.2")]:
            page.fill(field, value)
            page.locator(field).blur()
        page.fill("#step", "10")
        page.locator("#step").blur()
        page.mouse.move(0, 0)
        page.locator(".board").screenshot(path=HERE / "playground.png")


if __name__ == "__main__":
    main()
