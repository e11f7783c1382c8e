import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest


class ReportPage:
    """A report that is open in the browser."""

    def __init__(self, page, is_phone):
        self.page, self.is_phone = page, is_phone

    def wait_until_drawn(self):
        self.page.wait_for_selector("#details > section[aria-busy=false]")

    def evaluate_on_plot(self, title, expression):
        """Evaluate a JavaScript expression in which `view` and `plot` are those of the plot under `title`."""
        script = f"""container => {{
            const view = [...Bokeh.index].find(view => container.contains(view.el)), plot = view.model;
            return {expression};
        }}"""
        return self.locate_element(title, "plot").evaluate(script)

    def locate_element(self, title, class_name):
        return self.page.locator(f'xpath=//h3[starts-with(., "{title}")]/following::*[@class="{class_name}"][1]').first

    def get_pixel(self, title, x):
        """Get the position on the screen of an x value, at half the plot's height."""
        self.locate_element(title, "plot").scroll_into_view_if_needed()
        box = "view.canvas_view.el.getBoundingClientRect()"
        return self.evaluate_on_plot(
            title, f"[{box}.x + view.frame.x_scale.compute({x}), {box}.y + view.frame.bbox.vcenter]"
        )

    def read_at(self, title, x):
        (self.page.touchscreen.tap if self.is_phone else self.page.mouse.move)(*self.get_pixel(title, x))
        readout = self.locate_element(title, "readout")
        self.page.wait_for_function("element => element.textContent", arg=readout.element_handle())
        return readout.inner_text()

    def get_cursors(self, title):
        """Get the positions of the visible cursors, by line style."""
        spans = "plot.renderers.filter(({glyph}) => glyph.type == 'VSpan')"
        cursors = {}
        for dash, positions in self.evaluate_on_plot(
            title, f"{spans}.map(span => [span.glyph.line_dash.value, span.data_source.data.x])"
        ):
            if positions:
                cursors.setdefault(dash, []).extend(positions)
        return cursors


@pytest.fixture(params=[1280, 375], ids=["desktop", "phone"])
def open_report(request):
    """Open a report offline in Chromium. The test fails on any script error, request or horizontal overflow."""
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
    width, is_phone, problems, pages = request.param, request.param < 500, [], []

    # Playwright starts threads, so it starts only after the command under test has forked its workers.
    def open_page(path):
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=executable)
        viewport = {"width": width, "height": 800}
        pages.append(page := browser.new_page(viewport=viewport, has_touch=is_phone, is_mobile=is_phone, offline=True))
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url))
        page.goto(Path(path).absolute().as_uri())
        report = ReportPage(page, is_phone)
        report.wait_until_drawn()
        return report

    with ExitStack() as stack:
        yield open_page
        assert (problems, [page.evaluate("document.documentElement.scrollWidth") for page in pages]) == ([], [width])
