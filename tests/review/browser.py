"""The review page in headless Chromium, worked as a reviewer would: by keys and clicks."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)
        self.wait(lambda: self.text("#position"))
        self.settle()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.find(selector).text

    def wait(self, condition):
        WebDriverWait(self.driver, 60, poll_frequency=0.02).until(lambda _: condition())

    def settle(self):
        self.wait(lambda: "busy" not in (self.find("body").get_attribute("class") or ""))

    def type(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def press(self, *keys):
        self.type(*keys)
        self.settle()

    def evaluate(self, body, *arguments):
        """Runs JavaScript that can see the page's `viewer` and `queue`, and `given`, the arguments."""
        script = f"const given = arguments; return import('./page.js').then(async ({{viewer, queue}}) => {{ {body} }})"
        return self.driver.execute_script(script, *arguments)

    def click_image(self, ascan, row):
        x, y = self.evaluate(
            "const [x, y] = viewer.toScreen(given[0], given[1]), box = viewer.canvas.getBoundingClientRect();"
            "return [box.left + x, box.top + y]",
            ascan,
            row,
        )
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(round(x), round(y)).click()
        actions.perform()

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


@contextmanager
def chromium(width=1600, height=1000):
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "Install Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), f"--window-size={width},{height}", *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield Page(opened)
