"""Times a few layers of a Hugging Face model on one GPU, for `gradwire calibrate`.

    python -m gradwire.time_layers config.json --seq-len 4096 -o layers
    gradwire calibrate --cluster dgx-h100 layers/cases.jsonl -o mine.json

It needs PyTorch and transformers, and nothing of gradwire, so this one file can be copied to the GPU's machine.
"""

from __future__ import annotations

import argparse
import copy
import gc
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WARM_UP_STEPS = 3
TIMED_STEPS = 8
LONGEST_PATTERN = 8
# The allocator does not see the CUDA context or the libraries' own memory.
CONTEXT_GIB = 0.6


@dataclass(frozen=True)
class Trial:
    """One size of the shortened model and its batch."""

    layers: int
    micro_batch: int
    seq_len: int


def pattern_length(config: dict[str, Any]) -> int:
    """The fewest layers that hold each kind of layer in its usual share, or 2 where all are alike."""
    kinds = config.get("layer_types") or []
    repeats = (n for n in range(1, LONGEST_PATTERN + 1) if kinds[n:] == kinds[: max(0, len(kinds) - n)])
    return max(2, next(repeats, LONGEST_PATTERN))


def trials_for(depths: list[int], micro_batch: int, seq_len: int) -> list[Trial]:
    """Depth tells the layers from the output layer, length attention from GEMMs, and a small batch shows the host."""
    batches = dict.fromkeys([(micro_batch, seq_len), (2 * micro_batch, seq_len // 2 or 1), (1, seq_len // 8 or 1)])
    return [Trial(layers, batch, length) for layers in depths for batch, length in batches]


def shortened(config: dict[str, Any], layers: int) -> dict[str, Any]:
    """The configuration with only its first layers."""
    key = next((key for key in ("num_hidden_layers", "n_layer", "n_layers", "num_layers") if key in config), None)
    if key is None:
        raise SystemExit("the configuration does not say how many layers it has; give the language model's own")
    short = {
        name: value[:layers] if isinstance(value, list) and len(value) == config[key] > 1 else value
        for name, value in config.items()
    }
    return short | {key: layers}


def case_of(trial: Trial, model: str, options: argparse.Namespace, measured: dict[str, Any]) -> dict[str, Any]:
    """The line that `gradwire calibrate` and `gradwire validate` read."""
    training = {
        "model": model,
        "gpus": 1,
        "seq_len": trial.seq_len,
        "global_batch": trial.micro_batch,
        "micro_batch": trial.micro_batch,
        "sharding": "none",
        "recompute": "full" if options.recompute else "none",
        "precision": "bf16",
        "weights": options.weights,
        "framework": "transformers",
        "software": {"compile": options.compile, "fused_loss": False, "fused_optimizer": True, "dropout": False},
    }
    name = f"{trial.layers} layers, {trial.micro_batch} x {trial.seq_len} tokens"
    return {"id": name, "scenario": {"training": training}, "measured": measured}


def training_step(config: Any, trial: Trial, options: argparse.Namespace) -> tuple[Any, Callable[[], None]]:
    """A model with random weights, and one step of training it on random tokens."""
    import torch
    import transformers

    is_pure = options.weights == "pure"
    config = copy.deepcopy(config)
    config.use_cache = False
    for name, value in config.to_dict().items():
        if isinstance(value, float) and ("dropout" in name or name.endswith("pdrop")):
            setattr(config, name, 0.0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16 if is_pure else torch.float32)
    model.train()
    if options.recompute:
        model.gradient_checkpointing_enable()
    forward = torch.compile(model) if options.compile else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    tokens = torch.randint(config.vocab_size, (trial.micro_batch, trial.seq_len), device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=not is_pure):
            loss = forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return model, step


def saved_tensors(model: Any, step: Callable[[], None]) -> list[dict[str, Any]]:
    """Each storage that autograd keeps for the backward pass, with the module that was running, weights excepted."""
    import torch

    running = [""]
    saved: list[dict[str, Any]] = []
    seen = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def note(tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in seen:
            seen.add(storage.data_ptr())
            dtype = str(tensor.dtype).removeprefix("torch.")
            saved.append(
                {"module": running[-1], "shape": list(tensor.shape), "dtype": dtype, "bytes": storage.nbytes()}
            )
        return tensor.detach()

    hooks = []
    for name, module in model.named_modules():
        hooks.append(module.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
        hooks.append(module.register_forward_hook(lambda *_: running.__delitem__(-1)))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    for hook in hooks:
        hook.remove()
    return saved


def operator_times(step: Callable[[], None]) -> list[dict[str, Any]]:
    """The GPU time of each operator and shape in one step, in the order of their first calls."""
    import torch

    with torch.profiler.profile(record_shapes=True) as profile:
        step()
    microseconds: Counter[tuple[str, str]] = Counter()
    kernels: Counter[tuple[str, str]] = Counter()
    for event in profile.events():
        for kernel in event.kernels:
            key = (event.name, str([shape for shape in event.input_shapes if shape])[:120])
            microseconds[key] += kernel.duration
            kernels[key] += 1
    return [
        {"operator": key[0], "shapes": key[1], "kernels": kernels[key], "time_us": round(microseconds[key], 1)}
        for key in kernels
    ]


def measure(config: Any, trial: Trial, options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """A step's time and peak memory, and with --operators what they are made of."""
    import torch

    gc.collect()
    torch.compiler.reset()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model, step = training_step(config, trial, options)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    measured = {
        "step_s": round(statistics.median(seconds[WARM_UP_STEPS:]), 6),
        "fits": True,
        "peak_memory_gib": round(torch.cuda.max_memory_reserved() / 2**30 + CONTEXT_GIB, 2),
    }
    if not options.operators:
        return measured, {}
    # Hooks would make a compiled model compile again, as another program.
    return measured, {"operators": operator_times(step), "saved": [] if options.compile else saved_tensors(model, step)}


def positive(text: str) -> int:
    """For argparse."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    """Exits with status 2 on bad input."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a config.json, or its folder; no weights are needed")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--seq-len", type=positive, default=4096, help="tokens in a sequence (default 4096)")
    parser.add_argument("--micro-batch", type=positive, default=1, help="sequences in one pass (default 1)")
    parser.add_argument("--layers", type=positive, nargs="+", help="depths to time (default: one pattern, and two)")
    parser.add_argument("--weights", choices=["autocast", "pure"], default="autocast", help="(default autocast)")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--recompute", action="store_true", help="checkpoint every layer")
    parser.add_argument("--operators", action="store_true", help="also list operators' times and saved tensors")
    options = parser.parse_args(arguments)
    if (options.output / "cases.jsonl").exists():
        parser.error(f"{options.output} already holds results; name another folder")
    path = options.model / "config.json" if options.model.is_dir() else options.model
    try:
        written = json.loads(path.read_bytes())
        options.config = written.get("text_config", written)
    except (OSError, ValueError, AttributeError) as error:
        parser.error(f"{path} is not a config.json that can be read: {error}")
    return options


def main(arguments: list[str] | None = None) -> None:
    """Writes cases.jsonl a line at a time, beside each shortened configuration."""
    options = parse_options(arguments)
    try:
        import torch
        import transformers
    except ImportError as error:
        raise SystemExit(f"{error}; run this where you train, with your own PyTorch and transformers") from None
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU here")
    options.output.mkdir(parents=True, exist_ok=True)
    setting = {
        "gpu_name": torch.cuda.get_device_name(),
        "software": f"PyTorch {torch.__version__}, transformers {transformers.__version__}",
    }
    pattern = pattern_length(options.config)
    for trial in trials_for(options.layers or [pattern, 2 * pattern], options.micro_batch, options.seq_len):
        path = options.output / f"config-{trial.layers}.json"
        path.write_text(json.dumps(shortened(options.config, trial.layers)) + "\n")
        try:
            measured, details = measure(transformers.AutoConfig.from_pretrained(path), trial, options)
        except torch.OutOfMemoryError:
            measured, details = {"fits": False}, {}
        case = case_of(trial, path.name, options, measured)
        print(f"{case['id']}: {measured}", file=sys.stderr)
        with (options.output / "cases.jsonl").open("a") as cases:
            cases.write(json.dumps(case | setting) + "\n")
        if details:
            with (options.output / "operators.jsonl").open("a") as operators:
                operators.write(json.dumps({"id": case["id"]} | details) + "\n")


if __name__ == "__main__":
    main()
