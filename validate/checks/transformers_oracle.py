"""Counts the parameters of transformers' causal language models, for tests/io/hugging_face_test.cpp.

Every model type is built on the meta device from its default configuration. Each family that
workloads/data/model_families.json lists is also built small, and then once more for each setting that can be changed.
The defaults of those families are written out too, since a config.json may leave them unsaid.
"""

import dataclasses
import json
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]

Config = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
FAMILIES = ROOT / "workloads/data/model_families.json"
DEFAULTS = ROOT / "workloads/data/transformers_defaults.json"
COUNTS = ROOT / "tests/io/transformers_counts.json"

# With a small vocabulary, an error in the layers is not lost in the embeddings.
SMALL_LAYERS = 6
SMALL_VOCAB = 8192
# What some classes need, and have no default for.
MISSING = {"head_dim": 128, "num_key_value_heads": 8, "n_routed_experts": 16, "n_shared_experts": 1}
# For settings whose default is None, so that there is nothing to double.
TRIALS = {
    "head_dim": 96,
    "num_key_value_heads": 2,
    "num_kv_heads": 1,
    "attn_layer_indices": [1, 4],
    "mlp_only_layers": [2, 3],
    "moe_layers": [0, 5],
}


def read_commented_json(path: Path) -> Any:
    return json.loads(re.sub(r"^\s*//.*$", "", path.read_text(), flags=re.MULTILINE))


DATA = read_commented_json(FAMILIES)


def is_harmless(key: str) -> bool:
    return any(part in f"^{key}$" for part in DATA["harmless"])


def build(model_type: str, settings: Config) -> tuple[Config, int] | None:
    """The config.json that transformers would write, and the count; None if it builds no such model."""
    try:
        config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
        written = config.to_diff_dict()
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
    except Exception:  # Each class refuses in its own way.
        return None
    return written, sum(parameter.numel() for parameter in model.parameters())


def class_defaults(model_type: str) -> Config:
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    return {
        field.name: field.default
        for field in dataclasses.fields(transformers.CONFIG_MAPPING[model_type])
        if field.name not in common and isinstance(field.default, int | str | None)
    }


def pruned(config: Config) -> Config:
    """Without what cannot change a count. transformers builds no layers of multi-token prediction."""
    return {
        key: pruned(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key == "model_type" or not (is_harmless(key) or isinstance(value, float) or "nextn" in key)
    }


def changes_to(settings: Config, written: Config) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if "token_" in key or "nextn" in key or "rope_p" in key:
            continue
        if isinstance(value, bool):
            yield key, not value
        elif isinstance(value, int):
            yield key, 2 * value if value > 0 else 2
        elif isinstance(written.get(key), list) and key.endswith(("_types", "_type")):
            # Another share of each kind of layer.
            kinds = sorted({*map(str, written[key])} | ({"dense"} if key.startswith("mlp") else {"full_attention"}))
            yield key, [kinds[layer // 2 % len(kinds)] for layer in range(len(written[key]))]
        elif value is None:
            yield key, TRIALS.get(key, 1024)


def varied(model_type: str, needed: Config) -> Config:
    defaults = class_defaults(model_type)
    small = dict(needed, vocab_size=SMALL_VOCAB, pad_token_id=None)
    small |= {key: SMALL_LAYERS for key in DATA["spellings"]["layers"] if key in defaults}
    # A few classes tie the number of layers to another setting.
    for base in (small, needed):
        if built := build(model_type, base):
            break
    assert built, f"{model_type} is listed, but cannot be built"
    written, count = built
    changes = []
    for key, value in changes_to(defaults | base, written):
        changed = build(model_type, base | {key: value})
        if changed and (changed[1] != count or not is_harmless(key)):
            changes.append([key, value, changed[1]])
    return {"small": pruned(base), "small_count": count, "changes": changes}


def measure(model_type: str, is_listed: bool) -> Config | None:
    defaults = class_defaults(model_type)
    missing = {key: value for key, value in MISSING.items() if defaults.get(key, 0) is None}
    routing = {"num_experts_per_tok": 2} if defaults.get("num_experts_per_tok", 0) is None else {}
    for needed in (routing, routing | missing):
        if built := build(model_type, needed):
            entry = {"config": pruned(built[0]), "count": built[1]}
            return entry | varied(model_type, needed) if is_listed else entry
    assert not is_listed, f"{model_type} is listed, but cannot be built"
    return None


def write(path: Path, entries: Config) -> None:
    lines = ",\n".join(f'"{name}":{json.dumps(entry, separators=(",", ":"))}' for name, entry in entries.items())
    path.write_text(f"// Written by ./dev oracle, from transformers {transformers.__version__}.\n{{\n{lines}\n}}\n")


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    listed = [name for name, family in DATA["families"].items() if not {"as", "unchecked"} & family.keys()]
    write(DEFAULTS, {name: pruned(class_defaults(name)) for name in listed})
    # With model types as arguments, only those are counted again.
    counts = read_commented_json(COUNTS) if sys.argv[1:] else {}
    for model_type in sys.argv[1:] or transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        if entry := measure(model_type, model_type in listed):
            counts[model_type] = entry
        print(model_type, entry["count"] if entry else "cannot be built from its defaults", flush=True)
    write(COUNTS, counts)


if __name__ == "__main__":
    main()
