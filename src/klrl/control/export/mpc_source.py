"""A predictive controller as one C99 file: the core's own filter and solver, and its numbers."""

from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl.control.export.c_source import ACT, IN_RANGE, declarations, range_test
from klrl.control.export.c_text import array, comment
from klrl.control.mpc import MPC

_HEADERS = "least_squares.h", "narx.h", "mpc.h"
_ACT_AHEAD = """\
void klrl_act_ahead(double *memory, const double *observation, const double *forecast, int steps,
                    double *action)"""
_APPLIED = "void klrl_applied(double *memory, const double *action)"

_ENTRY_POINTS = f"""\
{_APPLIED} {{
  for (int i = 0; i < KLRL_ACTION; ++i) {{
    if (!isfinite(action[i])) return;
  }}
  klrl_set_inputs(&klrl_model, action, memory + 1);
  if (memory[0] == 0.0) memory[0] = 1.0; /* the action is known, and nothing else yet */
}}

{_ACT_AHEAD} {{
  double work[KLRL_WORK];
  const klrl_outlook outlook = {{observation, forecast, steps > 0 ? steps : 0}};
  klrl_fill(action, NAN, KLRL_ACTION);
  for (int k = 0; k < KLRL_OBSERVATION; ++k) {{
    if (!isfinite(observation[k])) return;
  }}
  for (int k = 0; k < steps * KLRL_FORECAST; ++k) {{
    if (!isfinite(forecast[k])) return;
  }}
  if (memory[0] == 2.0) {{
    klrl_filter(&klrl_model, observation, memory + 1, work);
  }} else {{
    klrl_start(&klrl_model, observation, memory[0] == 1.0, memory + 1, work);
  }}
  klrl_plan(&klrl_model, &klrl_controller, &outlook, memory + 1, memory[0] == 0.0, action, work);
  klrl_set_inputs(&klrl_model, action, memory + 1);
  memory[0] = 2.0; /* the whole state is known */
}}

{ACT} {{
  klrl_act_ahead(memory, observation, 0, 0, action);
}}"""


def mpc_source(law: MPC, observed: int, description: list[str]) -> bytes:
    model, objective, arrays = law.memory, law.objective, law.arrays
    sizes = {
        "OBSERVATION": observed,
        "ACTION": model.inputs,
        "MEMORY": model.size,
        "FORECAST": len(objective.setpoints) + len(objective.measured),
    }
    model_sizes = [model.outputs, model.inputs, len(objective.measured), model.depth, model.order]
    model_sizes += [len(model.cells), model.gp_inputs, model.points]
    plan_sizes = [law.horizon, len(arrays["times"]), law.rounds, len(objective.outputs)]
    assert law.observed_range is not None
    parts = [
        comment([description[0] + " Call klrl_act once a step.", *description[1:]]),
        "#include <math.h>",
        declarations(sizes, {"act_ahead": _ACT_AHEAD, "applied": _APPLIED, "in_range": IN_RANGE}),
        f"#define KLRL_WORK {law.native.work_size} /* doubles on the stack */",
        *((files("klrl.control") / "c" / name).read_text("ascii").strip() for name in _HEADERS),
        _structure("klrl_narx", "klrl_model", model_sizes, model.arrays),
        _structure("klrl_mpc", "klrl_controller", plan_sizes, arrays),
        range_test(law.observed_range, "observation[k]"),
        _ENTRY_POINTS,
    ]
    return ("\n\n".join(parts) + "\n").encode("ascii")


def _structure(kind: str, name: str, sizes: list[int], arrays: dict[str, NDArray[Any]]) -> str:
    """C has no empty arrays, so those get one value that is never read."""
    constants = [
        array(f"{name}_{field}", "[]", values if values.size else np.zeros(1))
        for field, values in arrays.items()
    ]
    members = [", ".join(map(str, sizes)), *(f"{name}_{field}" for field in arrays)]
    listed = ",\n    ".join(members)
    return "\n".join([*constants, f"static const {kind} {name} = {{\n    {listed}}};"])
