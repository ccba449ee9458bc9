"""What time_layers decides without a GPU, and what calibrating on its measurements achieves."""

import json
import subprocess
from pathlib import Path

import pytest

from gradwire import time_layers

CAPTURES = Path(__file__).parents[2] / "validate/measurements/h200-layers"


def test_a_short_model_keeps_every_kind_of_layer():
    config = {"num_hidden_layers": 12, "layer_types": ["sliding", "sliding", "full"] * 4, "architectures": ["A"]}
    layers = time_layers.pattern_length(config)
    assert time_layers.shortened(config, layers) == {
        "num_hidden_layers": 3,
        "layer_types": ["sliding", "sliding", "full"],
        "architectures": ["A"],
    }
    with pytest.raises(SystemExit, match="how many layers"):
        time_layers.shortened({"text_config": config}, 2)


def test_two_and_four_layers_predict_ten(tmp_path):
    def gradwire(*arguments):
        return subprocess.run(["gradwire", *arguments], capture_output=True, text=True, check=True).stdout

    cluster = tmp_path / "h200.json"
    gradwire("calibrate", "--cluster", "cloud-h200", CAPTURES / "llama-autocast/cases.jsonl", "-o", cluster)
    for line in (CAPTURES / "llama-deep/cases.jsonl").read_text().splitlines():
        case = json.loads(line)
        training = case["scenario"]["training"]
        training["model"] = str(CAPTURES / "llama-deep" / training["model"])
        scenario = tmp_path / "deep.json"
        scenario.write_text(json.dumps({"cluster": str(cluster), "training": training}))
        step = json.loads(gradwire("run", scenario, "--json"))["training"]["step_s"]
        assert step == pytest.approx(case["measured"]["step_s"], rel=0.07)
