"""Measures the time until a page is usable, and the server's memory, for small and large inputs."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from site_fixture import Site, launch_chromium

PageLoader = Callable[[], None]


def prepare_run_page(site: Site, step_count: int) -> PageLoader:
    step_lines = "".join(
        f"  s{step}: {{ run: ['true'], needs: s{(step - 1) // 3} }}\n" for step in range(1, step_count)
    )
    site.write_file("flow.yaml", f"steps:\n  s0: {{ run: ['true'] }}\n{step_lines}")
    site.run_flow("run", "flow.yaml")

    def load_page() -> None:
        site.open_page("/runs/1")
        site.page.get_by_label("Filter the steps").fill(f"s{step_count - 1}")
        site.page.wait_for_function("() => document.querySelectorAll('.timeline tbody tr').length === 1")

    return load_page


def prepare_diff_page(site: Site, line_count: int) -> PageLoader:
    def generate_source(file_index: int) -> str:
        return "".join(
            f'pub fn f{line}(x: u32) -> String {{ format!("{{x}} {file_index}") }} // why\n' for line in range(250)
        )

    files = {f"src/part{index:03}.rs": generate_source(index) for index in range(line_count // 250)}
    reply = {"report": {"status": "COMPLETE", "summary": "Built."}, "files": files}
    site.write_file("script.yaml", json.dumps({"replies": {"w": [reply]}}))
    site.write_file("flow.yaml", "roles: { w: { prompt: W, access: write } }\nsteps: { build: { role: w, task: B } }")
    site.run_flow("run", "flow.yaml", "--agent", "script:script.yaml")

    def load_page() -> None:
        site.open_page("/runs/1/gate?step=build")
        site.page.wait_for_selector(".added .keyword", state="attached")
        site.page.locator(".file .diff-chunk").last.scroll_into_view_if_needed()
        site.page.wait_for_selector(f"[aria-label='Comment on {max(files)}, line 250']", state="attached")

    return load_page


def prepare_log_page(site: Site, megabytes: int) -> PageLoader:
    site.write_file(
        "flow.yaml", f"steps:\n  print_numbers: {{ run: 'seq 99999999 | head -c {megabytes}000000 || true' }}"
    )
    site.run_flow("run", "flow.yaml")

    def load_page() -> None:
        site.open_page("/runs/1")
        site.page.get_by_role("button", name="Start", exact=True).click()
        site.page.wait_for_function("() => document.querySelector('.log').textContent.startsWith('1\\n2\\n')")

    return load_page


def measure_page(site: Site, load_page: PageLoader) -> tuple[float, float]:
    """Returns the median time of five loads in ms, and the server's maximum anonymous RSS after a load in MB."""
    durations_ms, memory_samples_mb = [], []
    for _ in range(5):
        start_time = time.perf_counter()
        load_page()
        durations_ms.append((time.perf_counter() - start_time) * 1000)
        status = Path(f"/proc/{site.server.pid}/status").read_text()
        memory_samples_mb.append(int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) / 1000)
    return statistics.median(durations_ms), max(memory_samples_mb)


CASES: list[tuple[str, Callable[[Site, int], PageLoader], list[int]]] = [
    ("steps", prepare_run_page, [10, 1000, 10_000]),
    ("lines of diff", prepare_diff_page, [250, 10_000, 100_000]),
    ("MB of log", prepare_log_page, [2, 200]),
]

print("| page | usable after | ratio to the smallest | the server's memory |\n|---|---|---|---|")
with launch_chromium() as browser:
    for unit, prepare_page, sizes in CASES:
        baseline_ms = 0.0
        for size in sizes:
            with Site(browser, sys.argv[1]) as site:
                duration_ms, memory_mb = measure_page(site, prepare_page(site, size))
            baseline_ms = baseline_ms or duration_ms
            print(
                f"| {size:,} {unit} | {duration_ms:.0f} ms | {duration_ms / baseline_ms:.1f}× | {memory_mb:.0f} MB |",
                flush=True,
            )
