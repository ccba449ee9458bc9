#!/usr/bin/env python3
"""Give the settings that `plan` prints for seeded jobs to the frameworks' own validators, on a CPU.

Usage: launch_oracle.py GRADWIRE [PLANS]. It needs Python 3.12 and the packages of launch_oracle.txt. It exits with 1
if a validator and gradwire disagree on whether settings start, or on how they lay a run out.
"""

import contextlib
import importlib
import io
import itertools
import json
import logging
import os
import shlex
import sys
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from seeded_plans import Plan, answer, seeded_plans

# Keys of `training` that break one rule each. They show that the rule is the framework's, and that this check can fail.
FORBIDDEN = [
    "model=qwen2.5-7b gpus=7 tp=7 seq_len=1792",
    "cp=2 seq_len=1022",
    "model=gpt-oss-20b tp=2 ep=4 sequence_parallel=false recompute=full",
    "pp=4 vpp=2 global_batch=4",
    "pp=4 vpp=2 global_batch=26",
    "pp=2 vpp=2 software.overlap_pipeline=false",
    "sharding=zero3 optimizer=muon",
    'pp=2 offload=["activations"]',
    'recompute=full offload=["activations"]',
    "recompute=full software.cuda_graphs=partial",
    "framework=torchtitan tp=4 seq_len=1020",
    "framework=torchtitan pp=4 global_batch=4",
    "framework=torchtitan pp=2 vpp=2 global_batch=20",
    "framework=torchtitan model=qwen3-8b pp=2",
    "framework=torchtitan model=gpt-oss-20b cp=2 ep=4",
    "framework=torchtitan model=gpt-oss-20b tp=4 etp=2 ep=2",
    "framework=deepspeed pp=2 sharding=zero2",
]


def forbidden_plan(program: str, keys: str) -> Plan:
    usual = "model=llama3-8b gpus=8 seq_len=1024 global_batch=56 micro_batch=1 tp=1 pp=1 vpp=1 cp=1"
    settings = dict(key.split("=") for key in f"{usual} {keys}".split())
    flags = ["--cluster", "dgx-b200", "--gpus", settings.pop("gpus"), "--model", settings.pop("model")]
    flags += [word for key, value in settings.items() for word in ("--set", f"training.{key}={value}")]
    return Plan(program, flags, 10, answer(program, "plan", *flags, "--top", "1", "--simulations", "1")["best"])


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise ValueError(f"{what} is {found}, but {wanted} was simulated")


@contextlib.contextmanager
def launched(plan: Plan, *more_flags: str) -> Iterator[None]:
    """The first rank's arguments and variables."""
    launch = plan.option["launch"]
    variables = {**launch["env"], "WORLD_SIZE": str(plan.option["gpus"]), "RANK": "0"}
    arguments = ["train", *shlex.split(" ".join(launch["flags"])), *more_flags]
    with mock.patch.dict(os.environ, variables), mock.patch.object(sys, "argv", arguments):
        yield


def megatron_validator() -> Callable[[Plan], None]:
    torch = importlib.import_module("torch")
    arguments = importlib.import_module("megatron.training.arguments")
    utilities = importlib.import_module("megatron.training.argument_utils")
    block = importlib.import_module("megatron.core.transformer.transformer_block")
    state = importlib.import_module("megatron.core.parallel_state")
    schedules = importlib.import_module("megatron.core.pipeline_parallel.schedules")
    version = importlib.import_module("packaging.version").Version("2.12.0")
    # Transformer Engine needs a GPU, so it is only said to be there.
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron.") and hasattr(module, "is_te_min_version"):
            vars(module).update(is_te_min_version=lambda *_, **__: True, get_te_version=lambda: version)
    permutes = vars(importlib.import_module("megatron.core.transformer.moe.moe_utils"))
    permutes.update({name: mock.Mock() for name in permutes if name.startswith("fused_")})
    data = ["--mock-data", "--tokenizer-type", "NullTokenizer", "--train-iters", "1", "--lr", "1e-4"]

    def validate(plan: Plan) -> None:
        vars(torch.cuda).update(
            get_device_capability=lambda *_: (plan.generation, 0),
            get_device_properties=lambda *_: types.SimpleNamespace(major=plan.generation, minor=0),
        )
        with launched(plan, *data, "--no-rope-fusion"):
            args = arguments.validate_args(arguments.parse_args())
            config = utilities.core_transformer_config_from_args(args)
        layout = plan.option["layout"]
        pp, vpp = layout["pp"], layout["vpp"]
        expect("dp", args.data_parallel_size, layout["dp"])
        expect("vpp", config.virtual_pipeline_model_parallel_size or 1, vpp)
        state.set_virtual_pipeline_model_parallel_world_size(config.virtual_pipeline_model_parallel_size)
        chunks = []
        for chunk, stage in itertools.product(range(vpp), range(pp)):
            state.set_pipeline_model_parallel_rank(stage)
            chunks.append(block.get_num_layers_to_build(config, chunk if vpp > 1 else None, stage))
        if not plan.has_gap("schedule"):
            expect("the layers' split", chunks, plan.chunk_layers())
        if config.num_moe_experts and layout["tp"] > 1:  # Its expert layer checks this in the first forward pass.
            expect("sequence parallelism", config.sequence_parallel, True)
        if vpp > 1:
            start_interleaved_step(schedules, config, plan.micro_batches())

    return validate


class Started(Exception):
    """A step came past its checks."""


def start_interleaved_step(schedules: Any, config: Any, micro_batches: int) -> None:
    """Megatron checks the micro-batches' groups only in a step, so this runs one up to its first use of them."""
    pp, vpp = config.pipeline_model_parallel_size, config.virtual_pipeline_model_parallel_size
    groups = mock.MagicMock()
    groups.tp.size.return_value = groups.cp.size.return_value = 1
    communicator = mock.MagicMock(config=config)
    communicator.pp_group.size.return_value = pp
    communicator.pp_group.rank.return_value = 0
    with (
        mock.patch.multiple(
            schedules,
            get_model_config=lambda _: config,
            get_model_type=mock.Mock(),
            torch=mock.MagicMock(nn=importlib.import_module("torch").nn),
            get_pp_rank_microbatches=mock.Mock(side_effect=Started),
        ),
        contextlib.suppress(Started),
    ):
        schedules.forward_backward_pipelining_with_interleaving(
            forward_step_func=None,
            data_iterator=[None] * vpp,
            model=[importlib.import_module("torch").nn.Identity()] * vpp,
            num_microbatches=micro_batches,
            seq_length=1,
            micro_batch_size=1,
            p2p_communicator=communicator,
            pg_collection=groups,
        )


def torchtitan_validator() -> Callable[[Plan], None]:
    for name in ("datasets", "datasets.distributed", "tokenizers", "torch.utils.tensorboard"):
        sys.modules[name] = mock.MagicMock()
    config_module = importlib.import_module("torchtitan.config")
    distributed = importlib.import_module("torchtitan.distributed")
    pipelines = importlib.import_module("torchtitan.distributed.pipeline_parallel")
    train_specs = importlib.import_module("torchtitan.protocols.train_spec")

    def split_layers(config: Any, dims: Any, layers: int) -> list[int]:
        """Builds PyTorch's real schedule over stages that hold nothing."""
        names: list[list[str]] = []

        def split(_model: Any, _mesh: Any, schedule: str, _device: Any, per_stage: list[list[str]]) -> Any:
            names.extend(per_stage)
            count = len(names)
            own = [0, count - 1] if schedule == "DualPipeV" else range(0, count, dims.pp)
            stages = [
                mock.MagicMock(stage_index=index, num_stages=count, group_size=dims.pp, group_rank=0) for index in own
            ]
            return stages, [None] * len(stages)

        with mock.patch.object(pipelines, "pipeline_module_split", split), mock.patch.object(dims, "get_mesh"):
            shape = types.SimpleNamespace(n_layers=layers)
            pipelines.pipeline_llm(None, dims, config, None, shape, mock.Mock(), mock.Mock())
        return [sum(name.startswith("layers.") for name in stage) for stage in names]

    def validate(plan: Plan) -> None:
        with launched(plan):
            config = config_module.ConfigManager().parse_args(sys.argv[1:])
        degrees, training, layout = config.parallelism, config.training, plan.option["layout"]
        dims = distributed.ParallelDims(
            dp_replicate=degrees.data_parallel_replicate_degree,
            dp_shard=degrees.data_parallel_shard_degree,
            cp=degrees.context_parallel_degree,
            tp=degrees.tensor_parallel_degree,
            pp=degrees.pipeline_parallel_degree,
            ep=degrees.expert_parallel_degree,
            etp=degrees.expert_tensor_parallel_degree,
            world_size=plan.option["gpus"],
        )
        expect("dp", dims.dp_replicate * dims.dp_shard, layout["dp"])
        expect("the batch's remainder", training.global_batch_size % (training.local_batch_size * layout["dp"]), 0)
        expect("the sequence's remainder", training.seq_len % dims.seq_len_divisor, 0)
        expect("the experts' remainder", dims.dp_shard * dims.cp * dims.tp % (dims.ep * dims.etp), 0)
        layers = sum(plan.chunk_layers())
        if any(flag.startswith("--model.flavor") for flag in plan.option["launch"]["flags"]):
            spec = train_specs.get_train_spec(config.model.name)
            shape = spec.model_args[config.model.flavor]
            shape.update_from_config(config)
            expect("the number of layers", shape.n_layers, layers)
            if dims.pp > 1 and spec.pipelining_fn is None:
                raise ValueError("the model has no pipeline")
        if dims.pp > 1:
            chunks = split_layers(config, dims, layers)
            if not plan.has_gap("layers_per_stage"):
                expect("the layers' split", chunks, plan.chunk_layers())

    return validate


def deepspeed_validator() -> Callable[[Plan], None]:
    os.environ["DS_ACCELERATOR"] = "cpu"
    module = importlib.import_module("deepspeed.runtime.config")

    def validate(plan: Plan) -> None:
        layout = plan.option["layout"]
        with mock.patch.multiple(module.dist, get_rank=lambda: 0, get_world_size=lambda: layout["dp"]):
            config = module.DeepSpeedConfig(plan.option["launch"]["config"])
        expect("the number of micro-batches", config.gradient_accumulation_steps, plan.micro_batches())
        # Its engines check these two, and they need a model.
        most = 1 if layout["pp"] > 1 else 2 if layout["ep"] > 1 else 3
        if config.zero_optimization_stage > most:
            raise ValueError(f"this layout allows ZeRO up to stage {most}")

    return validate


VALIDATORS = {"Megatron-LM": megatron_validator, "torchtitan": torchtitan_validator, "DeepSpeed": deepspeed_validator}


def objection(validate: Callable[[Plan], None], plan: Plan) -> str | None:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            validate(plan)
    except SystemExit:
        return printed.getvalue()[-400:]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def main(program: str, count: int) -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    forbidden = [forbidden_plan(program, keys) for keys in FORBIDDEN]
    plans = [*seeded_plans(program, count), *forbidden]
    failures = 0
    for name, make_validator in VALIDATORS.items():
        validate = make_validator()
        tally: Counter[str] = Counter()
        for plan in plans:
            launch = plan.option["launch"]
            if launch["program"] != name:
                continue
            found = objection(validate, plan)
            was_said = any(gap["refused"] for gap in launch["gaps"])
            if plan in forbidden:
                verdict = "forbidden layouts refused" if found and was_said else "FORBIDDEN BUT NOT REFUSED BY BOTH"
            elif was_said:
                verdict = "refused, as plan warned" if found else "warned of a rule that needs the model built"
            else:
                verdict = "REFUSED" if found else "accepted"
            tally[verdict] += 1
            if verdict.isupper():
                failures += 1
                print(f"{verdict}: plan {shlex.join(plan.flags)}\n  {json.dumps(plan.option['layout'])}\n  {found}")
        print(f"{name}: " + "; ".join(f"{number} {verdict}" for verdict, number in sorted(tally.items())), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 120))
