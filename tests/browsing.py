"""Serves `vlrepro demo` and drives its page in Chromium."""

import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support import environment

DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 390, "height": 800}
MARKUP = "<img src=x onerror=alert(1)> {{7*7}} ${7*7} **b**"
expect.set_options(timeout=60_000)


@contextmanager
def served(folder, *flags, **variables):
    """The page's address. Afterwards the server must stop cleanly, with no traceback said."""
    command = ["python", "-m", "vlrepro", "demo", *map(str, flags)]
    options = {"cwd": folder, "env": environment(**variables), "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as server:
        try:
            said = ""
            while not (found := re.search(r"Open (http://127\.0\.0\.1:\d+)", said)):
                said += (line := server.stderr.readline())
                assert line, said
            yield found[1]
        finally:
            server.send_signal(signal.SIGTERM)
            said += server.communicate(timeout=60)[1]
            print(said)
    assert "Traceback" not in said
    assert server.returncode == 143


@contextmanager
def visiting(address, size=DESKTOP):
    """Afterwards, it must have asked no other host, run no user's script, and fit a phone."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    elsewhere, dialogs = [], []

    def refuse(route):
        elsewhere.append(route.request.url)
        route.abort()

    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as browser:
        page = browser.new_page(viewport=size)
        page.route(re.compile(f"^(?!{re.escape(address)}|blob:|data:)"), refuse)
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        expect(page.get_by_text("Trained on:")).to_be_visible()
        yield page
        page.set_viewport_size(PHONE)
        page.wait_for_function(f"document.documentElement.scrollWidth <= {PHONE['width']}")
    assert (elsewhere, dialogs) == ([], [])


@contextmanager
def page_of(folder, *flags):
    with served(folder, *flags) as address, visiting(address) as page:
        yield page


def block(page, label):
    return page.locator(".block", has=page.get_by_text(label, exact=True)).last


def click_example(page, number=0):
    page.locator(".gallery-item, .tr-body").nth(number).click()


def upload(page, label, file):
    place = block(page, label)
    if (clear := place.get_by_label(re.compile("^(Clear|Remove Image)$"))).count():
        clear.first.click()
    place.locator("input[type=file]").set_input_files(file)


def expect_message(page, text):
    expect(page.locator(".toast-body").get_by_text(text)).to_be_visible()
    page.locator(".toast-close").first.click()


def downloaded(page, image):
    """The file behind a picture on the page."""
    expect(image).to_be_visible()
    return page.request.get(image.get_attribute("src")).body()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def until(page, holds):
    for _ in range(150):
        if holds():
            return
        page.wait_for_timeout(200)
    pytest.fail("The page never came to show it.")
