import runpy
from pathlib import Path

import pytest

study = runpy.run_path(str(Path(__file__).parents[2] / "examples/fsdp_512.py"))


def test_the_measured_steps_give_the_published_loss():
    steps = study["measured_steps"]()
    days, dollars, share = study["scaling_loss"](steps[128, 20], steps[512, 20])
    # The 512-GPU point was read off a chart, where 0.3 TFLOP/s is 0.2 days.
    assert days == pytest.approx(25.7, abs=0.2)
    assert round(dollars / 1e6, 1) == 1.3
    assert round(share, 2) == 0.43


def test_the_study_and_the_program_price_a_step_alike(program):
    size = {"training.gpus": 512, "training.micro_batch": 20, "training.global_batch": 512 * 20}
    money = {"training.tokens": "300B", "cluster.price_per_node_hour": study["NODE_HOUR_USD"]}
    settings = study["AS_PUBLISHED"] | study["FSDP"] | size | money
    result = study["Simulator"](program).call(["run", "-"], settings)["training"]
    assert result["days"] == pytest.approx(study["days"](result["step_s"]))
    assert result["cost_usd"] == pytest.approx(study["dollars"](result["step_s"]))


def test_the_fit_recovers_the_values_behind_simulated_steps(program):
    simulator = study["Simulator"](program)
    latency = study["MECHANISMS"][0]
    points = [(gpus, batch) for gpus in (16, 256, 512) for batch in (2, 20)]
    made = dict(zip(points, simulator.steps(points, latency.settings(150, 0.7)), strict=True))
    value, share, error = study["fit"](simulator, latency, made)
    assert (value, share) == pytest.approx((150, 0.7), rel=0.1)
    assert error < 0.01
