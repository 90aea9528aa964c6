"""`python -m scripts.web_picture` remakes docs/web.webp: the real page on a laptop and a phone, from `demo --web`."""

import base64
import re
from pathlib import Path

from playwright.sync_api import expect

from sparkctl.sim.web_demo import web_demo
from tests.support.browser import chromium, new_tab

PICTURE = Path(__file__).parents[1] / "docs/web.webp"
SIZE, SCALE, QUALITY = {"width": 1560, "height": 892}, 1.25, 80
FRAME = """
<body style="margin: 0; padding: 24px; background: #dfe3ea; font: 600 15px Inter, sans-serif; color: #39414f">
<style>img {{ border-radius: 14px; box-shadow: 0 6px 24px #1018282e; height: 812px }}</style>
<div style="display: flex; justify-content: space-between">
<img src="data:image/png;base64,{laptop}"><img src="data:image/png;base64,{phone}">
</div>
<p style="margin: 18px 0 0; text-align: center">SIMULATED: two simulated Sparks, with a made-up past
"""


def screenshot(stage, browser, width, scheme, screen):
    page = new_tab(browser, {"width": width, "height": 812}, color_scheme=scheme, device_scale_factor=SCALE)
    page.goto(stage.read("web")["url"])
    expect(page.get_by_role("article", name="qwen")).to_contain_text(re.compile(r"Tokens/s[1-9]"))
    expect(page.locator(".outcome")).to_have_count(0)
    page.get_by_role("link", name=screen, exact=True).dispatch_event("click")
    page.wait_for_selector("canvas" if screen == "History" else ".node")
    return base64.b64encode(page.screenshot()).decode()


def main():
    with web_demo() as stage, chromium() as browser:
        laptop = screenshot(stage, browser, 1128, "light", "Now")
        phone = screenshot(stage, browser, 360, "dark", "History")
        page = new_tab(browser, SIZE, device_scale_factor=SCALE)
        page.set_content(FRAME.format(laptop=laptop, phone=phone))
        options = {"format": "webp", "quality": QUALITY, "clip": {"x": 0, "y": 0, **SIZE, "scale": SCALE}}
        taken = page.context.new_cdp_session(page).send("Page.captureScreenshot", options)
    PICTURE.write_bytes(base64.b64decode(taken["data"]))
    print(f"{PICTURE}: {PICTURE.stat().st_size // 1000} KB")


if __name__ == "__main__":
    main()
