import gzip
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
from conftest import PAGE, ROOT
from playwright.sync_api import expect

SMALL = {"view": "price", "model": "llama3-8b", "cluster": "aws-p5", "gpus": "16", "tokens": "100B"}
FIXED = {"tp": 1, "pp": 1, "vpp": 1, "cp": 1, "ep": 1, "micro_batch": 1, "sharding": "zero1", "recompute": "none"}
CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 16,
    "vocab_size": 128256,
    "max_position_embeddings": 4096,
}
JOBS = {
    "job.yaml": "base_model: meta-llama/Meta-Llama-3-8B\nsequence_len: 2048\nmicro_batch_size: 1\nfsdp: [full_shard]",
    "job.toml": '[model]\nname = "llama3"\nflavor = "8B"\n[training]\nlocal_batch_size = 1\nseq_len = 2048\n',
}
MARKUP = "<img src=x onerror=\"document.title='run'\"><b id=made>$(touch made)`touch made`&amp;{{script}}"


def assert_same(own, native, path=""):
    """Numbers may differ in their last digits, since the two C libraries round exp and log differently."""
    if isinstance(native, dict):
        assert list(own) == list(native), path
        for key in native:
            assert_same(own[key], native[key], f"{path}.{key}")
    elif isinstance(native, list):
        assert len(own) == len(native), path
        for index, pair in enumerate(zip(own, native, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert own == (pytest.approx(native, rel=1e-9) if isinstance(native, float) else native), path


def amount(text):
    """Reads a figure as shown: in days if it is a time."""
    digits, unit = re.fullmatch(r"(?:USD )?([\d.,]+) ?(\w*)", text).groups()
    units = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9, "days": 1, "hours": 1 / 24, "min": 1 / 1440, "GiB": 2**30}
    units |= {"s": 1 / 86400, "ms": 1e-3 / 86400}
    return float(digits.replace(",", "")) * units[unit]


def assert_shows_native(tab):
    native = tab.native_result()
    assert_same(tab.own_result(), native)
    for warning in native.get("warnings", []):
        expect(tab.page.locator(".warning", has_text=warning)).to_be_visible()
    for name, key in [("Time", "days"), ("Cost", "cost_usd"), ("Memory", "peak_memory_bytes")]:
        if key in native.get("training", {}):
            assert amount(tab.figure(name)[0]) == pytest.approx(native["training"][key], rel=0.005)
    return native


def test_it_opens_on_the_512_gpu_run_in_a_small_file(visit):
    assert PAGE.stat().st_size < 5e6
    tab = visit()
    native = assert_shows_native(tab)
    assert native["scenario"]["training"]["gpus"] == 512
    assert tab.figure("Time")[1].startswith("80%: ")
    on_time = tab.native_result(1)["options"][0]["on_time"]
    assert float(tab.figure("Chance of the deadline")[0].strip("over %")) == pytest.approx(100 * on_time, abs=1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            SMALL | {"price": "2", "nic_rate": "25"},
            {"cluster.price_per_node_hour": 16, "cluster.node.nic_rate": "25Gb/s"},
        ),
        (
            SMALL | FIXED | {"cluster": "oci-bm-gpu-h100.8", "gpus": 128, "oversubscription": 4},
            {"cluster.fabric.oversubscription": 4, "training.gpus": 128},
        ),
        (SMALL | {"framework": "fsdp", "sharding": "zero3", "seq_len": 4096}, {"training.seq_len": 4096}),
        (SMALL | {"model": "mixtral-8x7b", "gpus": 64, "tp": 1, "pp": 4, "ep": 8, "vpp": 1}, {"training.ep": 8}),
        (
            SMALL | {"model": "llama3-70b", "cluster": "gb200-nvl72", "gpus": 64, "precision": "fp8", "tp": 2, "pp": 4},
            {"training.precision": "fp8"},
        ),
        (
            SMALL
            | FIXED
            | {"model": "llama3-405b", "cluster": "dgx-b200", "gpus": 16384, "tp": 8, "pp": 2, "tokens": "15T"},
            {"training.tokens": 15e12},
        ),
        ({"view": "price", "model": "resnet-50", "cluster": "gcp-a2", "gpus": 32}, {"cluster.transport": "socket"}),
        (
            {"view": "price", "model": "gpt3-175b", "cluster": "aws-p4d", "gpus": 8, "global_batch": 8},
            {"training.global_batch": 8},
        ),
    ],
    ids=["price", "oversubscribed", "fsdp", "experts", "rack", "16384", "sockets", "too large"],
)
def test_a_run_has_the_native_figures(visit, values, expected):
    tab = visit(**values)
    native = assert_shows_native(tab)
    for path, value in expected.items():
        setting = native["scenario"]
        for key in path.split("."):
            setting = setting[key]
        assert setting == value
    assert ("does not fit in memory" in tab.text()) == (not native["training"]["fits"])


def test_networks_compare_as_in_the_program(visit):
    tab = visit()
    tab.page.click("text=Compare networks")
    expect(tab.page.locator("#command")).to_contain_text("compare")
    native = assert_shows_native(tab.settle())
    assert [variant["name"] for variant in native["variants"]] == ["socket", "fast-socket", "switchml", "roce"]
    assert all(sentence in tab.text() for sentence in native["verdict"])

    tab.page.check("[value=collective]")
    tab.page.uncheck("[value=fast-socket]")
    native = assert_shows_native(tab.type("gpus", "16"))
    assert native["workload"] == "collective"
    assert [variant["name"] for variant in native["variants"]] == ["socket", "switchml", "roce"]


def test_a_pasted_log_is_diagnosed_as_in_the_program(visit, tmp_path):
    log = shutil.copy(ROOT / "examples/logs/slow.log", tmp_path / "pasted.log")
    tab = visit(view="check")
    tab.page.fill("#pasted", log.read_text())
    expect(tab.page.locator("#cluster-error")).to_contain_text("give --cluster")
    tab.page.select_option("#cluster", "azure-ndv4")
    native = assert_shows_native(tab.settle())
    assert native["causes"][0]["description"] in tab.text()

    assert "files=" not in tab.link()
    tab.page.check("[name=share]")
    assert visit(tab.settle().link()).text() == tab.text()


def test_a_dropped_log_may_be_gzipped_utf16(visit, tmp_path):
    log = shutil.copy(ROOT / "examples/logs/healthy.log", tmp_path / "run.log")
    (tmp_path / "run.log.gz").write_bytes(gzip.compress(log.read_text().encode("utf-16")))
    assert_shows_native(visit(view="check", kind="log", cluster="azure-ndv4").drop(tmp_path / "run.log.gz"))


def test_a_jobs_files_are_explained_as_in_the_program_and_can_be_saved(visit, tmp_path):
    script = shutil.copy(ROOT / "examples/jobs/pretrain.sh", tmp_path / "pretrain.sh")
    tab = visit(view="check", kind="job", cluster="dgx-h100").drop(script)
    slow_ms = 2000 * assert_shows_native(tab)["predicted"]["step_s"]
    lines = [f" iteration {step}/ 200000 | elapsed time per iteration (ms): {slow_ms:.1f} |\n" for step in range(1, 9)]
    (tmp_path / "job.log").write_text("".join(lines))
    native = assert_shows_native(tab.drop(tmp_path / "job.log"))
    assert "100% longer than predicted" in tab.text(".headline")
    assert native["causes"]
    assert all(cause["test"] in tab.text() for cause in native["causes"])
    for name in ["measured", "predicted"]:
        assert amount(tab.figure(f"{name.title()} step")[0]) * 86400 == pytest.approx(native[name]["step_s"], rel=0.005)
    assert native["changes"]
    assert all(setting in tab.text() for change in native["changes"] for setting in change["settings"])

    with tab.page.expect_download() as download:
        tab.page.click("#save-report")
    assert native["changes"][0]["summary"] in download.value.path().read_text()


@pytest.mark.parametrize("name", ["job.yaml", "job.toml"])
def test_yaml_and_toml_are_read_as_in_the_program(visit, tmp_path, name):
    (tmp_path / name).write_text(JOBS[name])
    assert_shows_native(visit(view="check", kind="job", cluster="dgx-h100", gpus=8).drop(tmp_path / name))


def test_every_view_and_example_fits_a_phone_with_readable_charts(visit):
    tabs = [visit(width=360, view=view) for view in ["price", "compare"]]
    for name in visit(view="check").page.locator("#answer button").all_inner_texts():
        tabs.append(visit(width=360, view="check"))
        tabs[-1].page.click(f"text={name}")
        tabs[-1].settle()
    assert len(tabs) > 3
    for tab in tabs:
        assert tab.page.locator("svg text").first.bounding_box()["height"] > 11


def test_sliders_move_by_keyboard_and_a_link_restores_them(visit):
    tab = visit(**SMALL, **FIXED, deadline=14)
    for field in ["gpus", "tokens", "price", "deadline", "nic_rate", "oversubscription"]:
        before = tab.commands()
        tab.page.press(f"#{field}-slider", "ArrowRight")
        assert tab.settle().commands() != before
    assert tab.page.input_value("#gpus") == "32"
    assert_shows_native(tab)
    assert tab.figure("Cost") != visit(**SMALL, **FIXED).figure("Cost")

    again = visit(tab.link())
    assert again.text() == tab.text()
    assert again.commands() == tab.commands()


def test_a_fixed_layout_on_512_gpus_answers_within_half_a_second(visit, browser):
    tab = visit().type("deadline", "")
    tab.page.click("summary:text('Layout')")
    tab.page.click("text=Fix this layout")
    assert "--tp" in tab.settle().commands()[0]
    script = """([id, stop]) => new Promise((resolve) => {
      const slider = document.getElementById(id);
      const start = performance.now();
      new MutationObserver(() => requestAnimationFrame(() => resolve(performance.now() - start)))
        .observe(document.getElementById("answer"), { childList: true });
      slider.value = stop;
      slider.dispatchEvent(new Event("input"));
    })"""
    session = browser.new_browser_cdp_session()

    def processor_ms():
        """Of the two threads that an answer passes through in turn: the page's own, and its worker."""
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        threads = [
            thread
            for process in processes
            if process["type"] == "renderer"
            for thread in Path(f"/proc/{process['id']}/task").iterdir()
            if thread.name == str(process["id"]) or "Worker" in (thread / "comm").read_text()
        ]
        assert len(threads) > 1
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6

    times = []
    for change in [["nic_rate-slider", stop] for stop in [1, 3, 5, 6]] + [["price-slider", stop] for stop in [2, 4, 6]]:
        before = processor_ms()
        waited = tab.page.evaluate(script, change)
        times.append((round(waited), round(processor_ms() - before)))
    print("milliseconds to show a change, by the clock and on the processor:", times)
    # On a busy machine the clock also counts other programs.
    assert statistics.median(map(min, times)) < 500


def test_a_new_input_cancels_a_long_search(visit):
    tab = visit(**SMALL | {"gpus": 16384, "model": "deepseek-v3", "tp": "bad"})
    with tab.page.expect_worker() as started:
        tab.page.fill("#tp", "")
        expect(tab.page.locator("#status")).to_contain_text(re.compile(r"choosing a layout, \d+ of \d+"))
        tab.page.fill("#gpus", "16")
        tab.page.select_option("#model", "gpt2-124m")
        tab.page.press("#gpus", "Tab")
    assert started.value
    assert assert_shows_native(tab.settle())["scenario"]["training"]["model"] == "gpt2-124m"


@pytest.mark.parametrize(
    ("field", "text", "words"),
    [
        ("tokens", "lots", ["--tokens", "lots"]),
        ("gpus", "-8", ["--gpus=-8"]),
        ("oversubscription", "4:1", ["--set", "cluster.fabric.oversubscription=4:1"]),
    ],
)
def test_bad_input_gets_the_programs_message_beside_its_field(visit, field, text, words):
    tab = visit(**SMALL, **FIXED)
    good = tab.page.input_value(f"#{field}")
    given = [
        word for name in ["model", "cluster", "gpus", "tokens"] if name != field for word in (f"--{name}", SMALL[name])
    ]
    message = tab.native("train", *given, *words).stderr.removeprefix("gradwire: ").strip()
    assert message
    assert tab.type(field, text).text(f"#{field}-error") == message
    expect(tab.page.locator("#answer")).to_be_hidden()
    assert visit(**SMALL | {field: text}).text(f"#{field}-error") == message

    tab.type(field, good)
    expect(tab.page.locator(".error:visible")).to_have_count(0)
    expect(tab.page.locator("#answer")).to_be_visible()


def test_a_config_with_a_hostile_name_stays_text_in_page_link_command_and_report(visit, tmp_path):
    config = tmp_path / f"{MARKUP}.json"[-80:]
    config.write_text(json.dumps(CONFIG))
    tab = visit(**SMALL).drop(config)
    native = assert_shows_native(tab)
    again = visit(tab.link())
    assert again.text() == tab.text()
    assert config.name in again.text(".headline")

    line = again.text("#command").replace("gradwire", str(ROOT / "build/gradwire"), 1) + " --json"
    assert json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path)) == native
    assert not (tmp_path / "made").exists()

    with again.page.expect_download() as download:
        again.page.click("#save-report")
    download.value.save_as(tmp_path / "saved.html")
    again.native(*again.commands()[0], "--report", "native.html")
    headlines = [re.search("<h1>.*", (tmp_path / name).read_text())[0] for name in ["saved.html", "native.html"]]
    assert headlines[0] == headlines[1]
    assert again.page.locator("img, #made").count() == 0


@pytest.mark.parametrize("field", ["model", "cluster", "tokens"])
def test_markup_in_a_link_stays_text(visit, field):
    tab = visit(**SMALL | {field: MARKUP})
    assert tab.page.input_value(f"#{field}") == MARKUP
    assert "<img src=x" in tab.text(f"#{field}-error")
    assert tab.page.locator("img, #made").count() == 0
    assert tab.page.title() != "run"


def test_a_link_that_was_cut_short_says_so(visit):
    assert "damaged" in visit(view="check", kind="log", files="eJyLrlbKS8xNVbJS").text("#failure")
