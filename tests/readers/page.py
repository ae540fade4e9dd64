"""Uses an exported page in headless Chromium, and prints what it showed as JSON: page.py tour|keyboard|speed PAGE

A script error, a dialog or a request for anything but the page itself is a failure.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def settle(page: Page) -> None:
    """Drawings follow the layout by a frame."""
    for _ in range(3):
        page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_function("() => !document.querySelector('[aria-busy]')")


def go_to(page: Page, view: str) -> None:
    page.get_by_role("link", name=view, exact=True).first.press("Enter")
    page.locator("nav [aria-current=page]", has_text=view).wait_for()
    settle(page)


def status(page: Page) -> str:
    return page.locator(".readout").inner_text()


def table(page: Page) -> list[list[str]]:
    """Each function's cells, with its full name first."""
    cells = "row => [row.querySelector('button').title, ...[...row.cells].slice(1).map(cell => cell.textContent)]"
    rows: list[list[str]] = page.locator(".functions tbody tr").evaluate_all(f"rows => rows.map({cells})")
    return rows


def tour(page: Page) -> object:
    """The text of every view, and the table of functions under every metric."""
    views = {}
    for view in page.locator("nav a").all_inner_texts():
        go_to(page, view)
        views[view] = page.locator("main").inner_text()
    go_to(page, "Functions")
    tables = {"time": table(page)}
    for metric in page.locator("#Metric option").all_inner_texts():
        page.get_by_label("Metric").select_option(metric)
        tables[metric] = table(page)
    return {"views": views, "tables": tables}


def keyboard(page: Page) -> object:
    """Works the page of fixtures/exports/ring.c with keys alone."""
    seen: dict[str, object] = {}

    def press(*keys: str) -> None:
        for key in keys:
            page.keyboard.press(key)

    go_to(page, "Flame graph")
    page.get_by_role("searchbox").fill("SPIN")
    seen["found"] = status(page)
    press("Tab", "ArrowDown")
    seen["frame"] = status(page)
    press("ArrowDown", "ArrowRight", "ArrowLeft", "Enter")
    seen["zoomed"] = page.locator(".flame .above").all_inner_texts()
    press("Escape")
    seen["whole"] = page.locator(".flame .above").all_inner_texts()

    go_to(page, "Functions")
    page.get_by_role("button", name="Calls", exact=True).press("Enter")
    seen["most_called"] = table(page)[0][0]
    page.get_by_role("searchbox").fill("exchange")
    page.locator(".functions tbody button").press("Enter")
    for side in ("Called by", "Calls"):
        seen[side] = sorted(page.get_by_role("region", name=side, exact=True).get_by_role("link").all_inner_texts())

    go_to(page, "Ranks")
    page.get_by_role("application").press("End")
    seen["cell"] = status(page)
    seen["rows"] = page.locator(".ytick").all_text_contents()
    press("+")
    settle(page)
    seen["zoomed_columns"] = page.locator(".xtick").all_text_contents()

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.get_by_label("Light or dark").press("Space")
    seen["theme_changes"] = page.evaluate(background) != light
    return seen


def speed(page: Page) -> object:
    """Seconds from the start of loading until the summary is drawn, and the most that any other view takes."""

    def now() -> float:
        return float(page.evaluate("performance.now()")) / 1000

    loaded, slowest = now(), 0.0
    for view in page.locator("nav a").all_inner_texts():
        start = now()
        go_to(page, view)
        slowest = max(slowest, now() - start)
    return [loaded, slowest]


def main(use: Callable[[Page], object], path: Path) -> None:
    browser_path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if browser_path is None:
        sys.exit("no chromium on PATH; install it, or set CHROMIUM")
    address = path.resolve().as_uri()
    faults: list[str] = []
    requests: list[str] = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path, args=QUIET_FLAGS).new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: sys.exit(f"a dialog opened: {dialog.message}"))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.wait_for_function("() => document.querySelector('.flame button')")
        json.dump(use(page), sys.stdout)
    faults += [url for url in requests if not url.startswith((address, "data:", "blob:"))]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main({"tour": tour, "keyboard": keyboard, "speed": speed}[sys.argv[1]], Path(sys.argv[2]))
