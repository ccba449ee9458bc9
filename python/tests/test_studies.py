import json

import pytest

import gradwire


def test_compare_is_the_commands(collective, command):
    result = gradwire.compare(collective, ["socket", "roce"], seeds=2, spreads=[0])
    flags = ["--scenario=-", "--variants=socket,roce", "--seeds=2", "--spreads=0"]
    assert result == json.loads(command("compare", *flags, "--json", scenario=collective).stdout)
    assert str(result).startswith(command("compare", *flags, scenario=collective).stdout.rstrip())
    table = result.table()
    assert table["speedup"].tolist() == pytest.approx((table["time_s"][0] / table["time_s"]).tolist())
    assert [line.get_label() for line in result.plot().lines] == ["socket", "roce"]


def test_compare_plots_training_on_both_layouts(training):
    result = gradwire.compare(
        training, ["base", {"name": "slow", "cluster.node.nic_rate": "1Gb/s"}], seeds=1, simulations=1
    )
    table = result.table()
    assert [bar.get_width() for bar in result.plot().patches] == [*table["speedup"], *table["own_layout.speedup"]]


def test_plan_is_the_commands(training, command):
    result = gradwire.plan(training, clusters=["aws-p5", "aws-p4de"], gpus=range(8, 17, 8), budget=1e6, simulations=2)
    flags = ["--scenario=-", "--cluster=aws-p5,aws-p4de", "--gpus=8,16", "--budget=1M", "--simulations=2", "--json"]
    assert result == json.loads(command("plan", *flags, scenario=training).stdout)
    assert "Ranked by days" in str(result)
    table = result.table()
    assert (table["dp"] * table["tp"] * table["pp"] * table["cp"]).equals(table["gpus"])
    frontier = table[table["on_frontier"]].sort_values("days")[["days", "cost_usd"]]
    assert result.plot().lines[0].get_xydata().tolist() == frontier.to_numpy().tolist()


def test_calibrate_is_the_commands_and_gives_a_cluster(small, write_log, command):
    slower = small["cluster"] | {"node": small["cluster"]["node"] | {"nic_rate": "85Gb/s"}}
    log = write_log(small | {"cluster": slower})
    result = gradwire.calibrate(small["cluster"], log)
    assert result == json.loads(command("calibrate", log, "--cluster=cluster.json", "--json").stdout)

    def largest(cluster):
        return gradwire.run(small | {"cluster": cluster})["collective"]["points"][-1]["time_us"]

    assert largest(result["cluster"]) == pytest.approx(largest(slower), rel=0.05)
    assert result.table()["name"].tolist() == list(result["cluster"]["constants"])
    assert result.table()["name"][0] in str(result)
    before, after = (bar.get_width() for bar in result.plot().patches)
    assert after < before


def test_bad_requests_are_bad_input(collective):
    with pytest.raises(gradwire.InputError, match="rocee"):
        gradwire.compare(collective, "socket,rocee")
    with pytest.raises(gradwire.InputError, match="training"):
        gradwire.plan(collective)
    with pytest.raises(gradwire.InputError, match=r"missing\.log"):
        gradwire.calibrate("dgx-h100", "missing.log")


def test_diagnose_is_the_commands(small, write_log, command):
    log = write_log(small)
    result = gradwire.diagnose(small["cluster"], log)
    assert result == json.loads(command("diagnose", log, "--cluster=cluster.json", "--json").stdout)
    assert result["healthy"]


def test_explain_is_the_commands_and_gives_a_scenario(tmp_path, command):
    script = tmp_path / "job.sh"
    script.write_text(
        "torchrun --nproc_per_node $GPUS pretrain_gpt.py --num-layers 4 --hidden-size 1024 --num-attention-heads 8"
        " --seq-length 1024 --micro-batch-size 1 --global-batch-size 16 --bf16\n"
    )
    result = gradwire.explain(script, cluster="dgx-h100", variables={"GPUS": 2})
    assert result == json.loads(command("explain", script, "--cluster=dgx-h100", "--var=GPUS=2", "--json").stdout)
    assert gradwire.run(result["scenario"])["training"]["step_s"] == result["predicted"]["step_s"]
    assert result.table()["summary"][0] in str(result)
    with pytest.raises(gradwire.InputError, match="number of GPUs"):
        gradwire.explain(script)
