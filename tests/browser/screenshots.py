"""Takes screenshots of every page on the demo project: desktop width in light mode, and phone width in dark mode.

Usage: screenshots.py FLOW_BINARY OUTPUT_DIRECTORY
"""

import sys
from urllib.parse import quote

from playwright.sync_api import expect
from site_fixture import Site, launch_chromium


def capture_page(site: Site, name: str, path: str) -> None:
    page = site.page
    for suffix, width in [("", 1280), ("-phone", 390)]:
        page.set_viewport_size({"width": width, "height": 1500})
        page.emulate_media(color_scheme="dark" if suffix else "light")
        site.open_page(path)
        expect(page.locator("main > div")).to_be_visible()
        page.wait_for_timeout(1200)
        page.screenshot(path=f"{sys.argv[2]}/{name}{suffix}.png")


def capture_readme_image(site: Site, path: str) -> None:
    page = site.page
    page.set_viewport_size({"width": 1180, "height": 860})
    page.emulate_media(color_scheme="light")
    site.open_page(path)
    for section_title in ["Report MASON", "Data of MASON", ".gitignore", "Cargo.lock", "Cargo.toml"]:
        page.locator("summary", has_text=section_title).click()
    page.get_by_label("Comment on src/lib.rs, line 7", exact=True).click()
    page.get_by_label("Your comment").fill("Say here what counts as a word.")
    page.get_by_role("button", name="Add comment").click()
    page.set_viewport_size({"width": 1180, "height": 1130})
    page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    page.screenshot(path=f"{sys.argv[2]}/review.png")


with launch_chromium() as browser, Site(browser, sys.argv[1]) as demo:
    capture_page(demo, "empty", "/")
    capture_page(demo, "start", "/start")
    demo.run_flow("run", "new-project", "--agent", "demo")
    capture_page(demo, "report", "/runs/1/gate?step=requirements")
    for _ in range(3):
        demo.run_flow("approve")
    demo.run_flow(
        "memory", "store", "swarm/shared/threat-1", '{"description": "No limit on input", "severity": "high"}'
    )
    demo.run_flow("memory", "store", "notes/storage", "任务保存在一个文本文件里。")
    gate_path = f"/runs/1/gate?step={quote('milestones[M1].test')}"
    pages = {"waiting": "/", "runs": "/runs", "run": "/runs/1", "gate": gate_path, "artifacts": "/artifacts"}
    for title, page_path in {
        **pages,
        "artifact": "/artifacts/ARIA_BLUEPRINT",
        "memory": "/memory",
        "error": "/runs/9",
    }.items():
        capture_page(demo, title, page_path)
    capture_readme_image(demo, gate_path)
