"""Opens reports in headless Chromium, from local files."""

import csv
import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import gradwire

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!-- {data} &amp; $&"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "install Chromium; ./dev python does"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file and checks what every report must have. No script may fail, and nothing else may be fetched."""
    context = browser.new_context(offline=True, viewport={"width": 1000, "height": 800})
    faults = []

    def open_file(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", faults.append)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        assert not faults
        assert page.evaluate("document.body.firstElementChild.tagName") == "H1"
        assert page.locator("h1").inner_text().endswith(".")
        assert page.locator("h2").all_inner_texts()[-1] == "Assumptions"
        assert not re.search(r"NaN|undefined|Infinity|\[object", page.locator("main").inner_html())
        for chart in page.locator("svg").all():
            titles = chart.locator(".axis").all_text_contents()
            assert titles and all(title.endswith(")") for title in titles), "an axis has no unit"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield open_file
    context.close()
    assert not faults


@pytest.fixture
def report(command, open_page, tmp_path):
    """Runs a command with --report and --json, and gives the page and the result."""

    def run(*arguments, **options):
        printed = command(*arguments, "--report", "out.html", "--json", **options).stdout
        return open_page(tmp_path / "out.html"), json.loads(printed)

    return run


def section(page, title):
    return page.locator("section", has=page.locator("h2", has_text=title))


def hover(page, mark):
    mark.hover()
    expect(page.locator("#tip")).to_be_visible()
    return page.locator("#tip").inner_text()


def test_training_shows_its_price_parts_and_pipeline(report, command):
    arguments = ["train", "--cluster=aws-p5", "--gpus=32", "--model=llama3-8b", "--tokens=1T", "--tp=2", "--pp=4"]
    arguments += ["--vpp=1", "--cp=1", "--micro-batch=1", "--global-batch=32"]
    page, result = report(*arguments)
    assert result == json.loads(command(*arguments, "--json").stdout)
    training = result["training"]
    assert f"takes {training['days']:.1f} days and costs USD" in page.locator("h1").inner_text()
    share = training["breakdown_s"]["compute"] / training["step_s"]
    assert f"{share:.1%}" in hover(page, section(page, "Where the time and money go").locator("rect").first)

    def first_start(stage, kind):
        marks = section(page, "The pipeline").locator(f'rect[data-tip^="stage {stage},"][data-tip*="{kind}"]')
        return float(marks.first.get_attribute("x"))

    # Forward passes run down the stages, and backward passes come back up.
    starts = [first_start(stage, "forward") for stage in range(4)] + [first_start(3 - i, "backward") for i in range(4)]
    assert starts == sorted(set(starts))

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, within its margins.
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 5


def test_a_layout_that_does_not_fit_is_not_priced_in_the_answer(report, training):
    training["training"] |= {"model": "llama3-70b", "tp": 1}
    page, _ = report("run", "-", scenario=training)
    assert "does not fit" in page.locator("h1").inner_text()
    assert page.locator(".warning").count() > 0


def test_a_collective_has_published_runs_on_top_only_for_their_hardware(report):
    page, result = report("collective", "--cluster=oci-bm-gpu4.8", "--nodes=2", "--minbytes=1M", "--maxbytes=8G")
    chart = section(page, "Bandwidth against size")
    point = result["collective"]["points"][3]
    assert f"{point['busbw_GBps']:.3g} GB/s" in chart.locator("circle").nth(3).get_attribute("data-tip")
    assert "GB/s" in hover(page, chart.locator("circle").last)
    assert "measured" in chart.locator(".legend").inner_text()
    page, _ = report(
        "collective",
        "--cluster=oci-bm-gpu4.8",
        "--nodes=2",
        "--set=cluster.node.nic_rate=70Gb/s",
        "--minbytes=0",
        "--maxbytes=4",
    )
    assert section(page, "Bandwidth against size").locator(".legend").count() == 0


@pytest.mark.parametrize("nodes", [64, 2048])
def test_one_slow_nic_stands_out_in_the_fabric(nodes, report, tmp_path):
    slow = nodes * 2 // 3
    fault = {"kind": "slow-nic", "node": slow, "nic": 5, "factor": 0.25}
    scenario = {
        "cluster": {"from": "dgx-h100", "nodes": nodes, "faults": [fault]},
        "nccl": {"env": {"NCCL_ALGO": "Ring"}},
        "collective": {"sizes": ["64GiB"]},
    }
    page, _ = report("run", "-", "--links", "links.csv", scenario=scenario)
    with open(tmp_path / "links.csv") as file:
        load = max(float(row["utilisation"]) for row in csv.DictReader(file))
    fabric = section(page, "The fabric")
    cell = fabric.locator(f'rect[data-tip^="node {slow} NIC 5 "]')
    assert float(re.search(r"([\d.]+)% busy", hover(page, cell))[1]) == pytest.approx(100 * load, abs=0.06)
    assert min(cell.bounding_box()["width"], cell.bounding_box()["height"]) >= 5
    assert fabric.locator(f'rect[fill="{cell.get_attribute("fill")}"]').count() == 1
    assert (tmp_path / "out.html").stat().st_size < 500_000


def test_a_users_text_stays_text(report):
    job = {"nodes": 1, "collective": {"sizes": ["1MiB"]}}
    scenario = {
        "cluster": {
            "from": "dgx-h100",
            "nodes": 2,
            "description": MARKUP,
            "node": {"gpu": {"from": "h200", "name": MARKUP}},
        },
        "jobs": [job | {"name": MARKUP}, job],
    }
    page, _ = report("run", "-", scenario=scenario)
    assert page.locator("img").count() == 0
    assert page.title() != "run"
    assert MARKUP in page.locator("h1 + p").inner_text()
    assert MARKUP in hover(page, page.locator("rect").first)
    assert MARKUP in section(page, "Assumptions").text_content()


def test_validate_draws_predicted_against_measured(report, collective, command, tmp_path):
    points = json.loads(command("run", "-", "--json", scenario=collective).stdout)["collective"]["points"]
    case = {
        "id": MARKUP,
        "scenario": collective,
        "measured": {"time_us": [point["time_us"] / 1.25 for point in points]},
    }
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    page, _ = report("validate", "cases.jsonl")
    assert "off by 25.0%" in page.locator("h1").inner_text()
    tip = hover(page, page.locator("circle").first)
    assert MARKUP in tip and "+25.0%" in tip


def test_compare_names_the_fastest_and_draws_each_variant(report, collective):
    collective["cluster"]["from"] = "gcp-a2"  # Where the spread of TCP flows matters.
    page, result = report(
        "compare", "--scenario=-", "--variants=socket,roce", "--seeds=1", "--spreads=0,0.3", scenario=collective
    )
    speedup = result["variants"][1]["speedup"]
    assert page.locator("h1").inner_text() == result["verdict"][0]
    assert "roce" in result["verdict"][0] and f"{speedup:.2f} times" in result["verdict"][0]
    assert f"{speedup:.2f}" in hover(page, page.locator("rect").nth(1))
    assert section(page, "Bandwidth against size").locator("polyline").count() == 2
    assert section(page, "If TCP flows are unequal").locator("circle").count() == 4


def test_a_survey_is_a_map_with_a_cell_for_each_gain(report):
    layout = ["--tp=1", "--cp=1", "--vpp=1", "--global-batch=16", "--simulations=1"]
    page, result = report("compare", "--survey", "--cluster=dgx-b200", "--gpus=16", "--variants=base,roce", *layout)
    fitting = [one["variants"] for one in result["workloads"] if one["variants"][0]["fits"]]
    assert fitting
    assert page.locator(".cell b").all_inner_texts() == [
        f"{one[1]['own_layout']['speedup']:.2f}\u00d7" for one in fitting
    ]


def test_plan_draws_its_frontier(report):
    arguments = [
        "plan",
        "--cluster=aws-p5,aws-p4de",
        "--gpus=8,32",
        "--model=llama3-8b",
        "--tokens=10B",
        "--simulations=2",
    ]
    page, result = report(*arguments)
    best = result["best"]
    assert f"llama3-8b on 10B tokens is {best['gpus']} GPUs of {best['cluster']}" in page.locator("h1").inner_text()
    chart = section(page, "Cost against time")
    assert chart.locator("circle").count() == len(result["options"])
    corners = chart.locator("polyline").get_attribute("points").split()
    assert len(corners) == sum(option["on_frontier"] for option in result["options"])
    page, _ = report(*arguments, "--deadline=1min")
    assert page.locator("h1").inner_text().startswith("No option can train llama3-8b")


@pytest.mark.parametrize(
    ("transport", "status", "answer"), [("roce", 0, "is healthy"), ("socket", 1, "not healthy.*socket")]
)
def test_diagnose_draws_the_log_on_what_was_expected(transport, status, answer, report, small, write_log):
    small["cluster"]["transport"] = transport
    page, result = report("diagnose", "--cluster=cluster.json", write_log(small), status=status)
    assert re.search(answer, page.locator("h1").inner_text())
    tip = hover(page, page.locator("circle").last)
    assert "measured" in tip and f"{result['runs'][0]['points'][-1]['busbw_GBps']:.3g} GB/s" in tip


def test_python_writes_reports_too(training, open_page, tmp_path):
    path = tmp_path / "out.html"
    assert gradwire.run(training, report=path) == gradwire.run(training)
    assert section(open_page(path), "The fabric").count() == 1
    gradwire.compare(
        training, {MARKUP: {"cluster.node.nic_rate": "1Gb/s"}, "as it is": {}}, seeds=1, simulations=1, report=path
    )
    page = open_page(path)
    assert f"the speed of {MARKUP}, and" in page.locator("h1").inner_text()
    assert section(page, "own best layout").locator("rect").count() == 2


def test_a_bad_path_is_refused_before_the_work(command, endless):
    assert "nowhere/out.html" in command("run", "-", "--report", "nowhere/out.html", scenario=endless, status=2).stderr
