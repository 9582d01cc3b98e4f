"""`klrl export MODEL`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import klrl
from klrl._checks import as_real
from klrl.cli.environments import EnvArgOption, RunsEnvArgument, env_for, make_env
from klrl.cli.options import (
    JsonOption,
    OverwriteFileOption,
    SeedOption,
    count_option,
    output_file,
    path_option,
)
from klrl.cli.output import Output
from klrl.cli.recording import record
from klrl.cli.saved import ModelArgument, TaskOption, model_file, policy_of, recorded_env
from klrl.cli.scores import score
from klrl.control.export.description import describe, describe_mpc
from klrl.control.export.files import Export, prepare
from klrl.control.export.pruning import FEWEST_STATES
from klrl.control.kernel_policy import KernelPolicy
from klrl.control.mpc_policy import MPCPolicy
from klrl.studies.report import Table

_DEFAULT_FILE = "policy.c"


def export(
    model: ModelArgument,
    env_id: RunsEnvArgument = None,
    out: Annotated[Path, path_option("FILE", "A .c or .onnx file, or a directory.")] = Path(
        _DEFAULT_FILE
    ),
    task: TaskOption = None,
    max_size: Annotated[int | None, count_option("Prune to this many points.", minimum=0)] = None,
    tol: Annotated[float, typer.Option(help="Prune while the action error is within this.")] = 0,
    env_arg: EnvArgOption = None,
    episodes: Annotated[int, count_option("Episodes to prune on, and as many to score on.")] = 20,
    seed: SeedOption = 0,
    normalise: Annotated[
        bool, typer.Option("--normalise", help="Build in NormalizeObservation's statistics.")
    ] = False,
    masked: Annotated[
        bool, typer.Option("--masked", help="Let the caller pass the legal actions.")
    ] = False,
    as_json: JsonOption = False,
    overwrite: OverwriteFileOption = False,
) -> Output:
    """Write a policy as one C file, or as ONNX.

    Pruning runs the environment, if it is known, to choose the points and to score the result.
    """
    target = output_file(out, _DEFAULT_FILE, overwrite)
    prunes = as_real(tol, "--tol", minimum=0) > 0 or max_size is not None
    if (env_id or env_arg) and not prunes:
        raise ValueError("ENV_ID and --env-arg are only for pruning; the file is named by --out")
    policy = _fixed_policy(policy_of(klrl.load(model_file(model)), task))
    if isinstance(policy, MPCPolicy):
        if prunes or normalise or masked:
            raise ValueError("a predictive controller is exported whole; give only --out")
        usage = describe_mpc(policy.law, policy.interface, is_unproven=policy.is_unproven)
        return _output(policy.export(target), {}, usage[1:])
    controller, _ = prepare(policy, target, normalise, masked)  # Fail before running episodes.

    options: dict[str, Any] = {"normalise": normalise, "masked": masked}
    options |= {"max_size": max_size, "tol": tol}
    returns = {}
    if prunes and (env_id or env_arg or recorded_env(model)[0]):
        env_id, arguments = env_for(model, env_id, env_arg)
        with make_env(env_id, arguments) as env:
            seen = record(policy, env, episodes, seed + 1)
            if len(seen.starts) < FEWEST_STATES:
                raise ValueError(f"pruning needs {FEWEST_STATES} steps to go by; raise --episodes")
            options |= {"observations": seen.observations, "episode_starts": seen.starts}
            result = policy.export(target, **options)
            for name, each in {"original": policy, "exported": result.policy}.items():
                returns[name] = score(each, env, env_id, episodes, seed)
    else:
        result = policy.export(target, **options)
    return _output(result, returns, describe(controller)[1:])


def _fixed_policy(model: Any) -> KernelPolicy | MPCPolicy:
    try:
        policy = getattr(model, "policy", model)
    except RuntimeError as error:  # The agent has no policy of its own yet.
        raise ValueError(str(error)) from None
    if not isinstance(policy, KernelPolicy | MPCPolicy):
        policy.export()  # This raises an error that explains why it cannot be exported.
    fixed: KernelPolicy | MPCPolicy = policy
    return fixed


def _output(result: Export[Any], returns: dict[str, dict[str, Any]], usage: list[str]) -> Output:
    rows = [["original", str(result.original_size)], ["exported", str(result.size)]]
    columns = ["Policy", "Points"]
    if returns:
        columns += ["Mean return", "Standard error"]
        for row, scored in zip(rows, returns.values(), strict=True):
            row += [f"{scored['mean']:.5g}", f"{scored['stderr']:.2g}".replace("nan", "-")]
    data = {
        "path": result.path,
        "size": result.size,
        "original_size": result.original_size,
        "error": result.error,
        "summary": result.summary,
        "usage": usage,
    }
    table = Table(str(result.path), columns, rows, [result.summary, *usage])
    return Output([table], data | returns, f"The policy is in {result.path}")
