"""`klrl evaluate MODEL`."""

from pathlib import Path
from typing import Annotated

import typer

import klrl
from klrl._figures import write_figure
from klrl.cli.environments import EnvArgOption, RunsEnvArgument, env_for, make_env
from klrl.cli.episode_plot import episode_figure
from klrl.cli.options import (
    JobsOption,
    JsonOption,
    OverwriteOption,
    SeedOption,
    count_option,
    path_option,
    require_free,
)
from klrl.cli.output import Output
from klrl.cli.recording import record
from klrl.cli.saved import ModelArgument, TaskOption, model_file, policy_of, runs_in, seeds_in
from klrl.cli.scores import EpisodesOption, over_seeds, score, score_table, seeds_table
from klrl.cli.video import recording_video
from klrl.studies.report import write_json

_RESULTS_FILE, _PLOT_FILE, _VIDEO_FILE = "evaluation.json", "episodes.png", "episodes.mp4"


def evaluate(
    model: ModelArgument,
    env_id: RunsEnvArgument = None,
    env_arg: EnvArgOption = None,
    task: TaskOption = None,
    episodes: EpisodesOption = 100,
    plot: Annotated[
        bool, typer.Option("--plot", help=f"Draw observations, actions and rewards: {_PLOT_FILE}.")
    ] = False,
    video: Annotated[
        bool, typer.Option("--video", help=f"Record what the environment renders: {_VIDEO_FILE}.")
    ] = False,
    shown: Annotated[int, count_option("Episodes in the plot and the video.", maximum=100)] = 1,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    out: Annotated[
        Path | None, path_option("DIR", f"Write {_RESULTS_FILE} and any plot or video there.")
    ] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> Output:
    """Score a saved policy, without exploration or learning."""
    folder = out or Path()
    pictures = [folder / _PLOT_FILE] * plot + [folder / _VIDEO_FILE] * video
    for file in pictures + [folder / _RESULTS_FILE] * bool(out):
        require_free(file, overwrite)
    runs = runs_in(model)
    policies = [policy_of(klrl.load(model_file(run)), task) for run in runs]
    env_id, arguments = env_for(model, env_id, env_arg)

    if pictures:
        with (
            recording_video(env_id, arguments, folder / _VIDEO_FILE)
            if video
            else make_env(env_id, arguments)
        ) as env:
            played = record(policies[0], env, min(shown, episodes), seed)
        if plot:
            write_figure(folder / _PLOT_FILE, episode_figure(played, f"{runs[0]} on {env_id}"))
    with make_env(env_id, arguments) as env:
        scores = [score(policy, env, env_id, episodes, seed, jobs) for policy in policies]
    if runs == [model]:
        results, table = scores[0], score_table(str(model), scores[0])
    else:
        for each, policy in zip(scores, policies, strict=True):
            each["steps"] = getattr(policy, "num_timesteps", 0)
        results = over_seeds(dict(zip(seeds_in(model), scores, strict=False)))
        table = seeds_table(f"{model} on {env_id}", results)
    if out:
        require_free(out / _RESULTS_FILE, overwrite)  # Another command may have written it.
        write_json(out / _RESULTS_FILE, results)
    notice = f"See {runs[0]} act in {' and '.join(map(str, pictures))}" if pictures else None
    return Output([table], results, notice)
