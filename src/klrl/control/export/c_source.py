"""A controller as one C99 file, which needs only <math.h> and allocates nothing."""

from collections.abc import Iterator

from klrl import _core
from klrl._checks import Array
from klrl.control.export.c_kernels import kernel_functions
from klrl.control.export.c_text import array, comment, number, statement, weighted_sum
from klrl.control.export.controller import Controller, ObservedMask

ACT = "void klrl_act(double *memory, const double *observation, double *action)"
IN_RANGE = "int klrl_in_range(const double *observation)"
_RENAMING = """\
#ifdef klrl_act /* -Dklrl_act=NAME renames the other entry points too */
#define KLRL_PASTE(name, suffix) name##suffix
#define KLRL_NAMED(name, suffix) KLRL_PASTE(name, suffix)"""
_ACT_MASKED = """\
void klrl_act_masked(double *memory, const double *observation, const unsigned char *legal,
                     double *action)"""


def c_source(controller: Controller, description: list[str]) -> bytes:
    parts = [
        comment([description[0] + " Call klrl_act once a step.", *description[1:]]),
        "#include <math.h>",
        _declarations(controller),
        _sizes(controller),
        *_constants(controller),
        *(
            kernel_functions(controller.kernel, _width(controller))
            if controller.function.size
            else ()
        ),
        _function(controller.function),
        *([_mask_test(controller.observed_mask)] if controller.observed_mask else ()),
        *_range_test(controller),
        _act(controller),
    ]
    if controller.masked:
        parts.append(f"{ACT} {{\n  klrl_act_masked(memory, observation, 0, action);\n}}")
    return ("\n\n".join(parts) + "\n").encode("ascii")


def _width(controller: Controller) -> int:
    return len(controller.function.scaler.centre)


def _declarations(controller: Controller) -> str:
    sizes = {
        "OBSERVATION": controller.interface.observations.size,
        "ACTION": controller.action_size,
        "MEMORY": 1 + controller.memory.size,
    }
    others = {"act_masked": _ACT_MASKED} if controller.masked else {}
    if controller.observed_range is not None:
        others["in_range"] = IN_RANGE
    return declarations(sizes, others)


def declarations(sizes: dict[str, int], others: dict[str, str]) -> str:
    """`others` has the signature of each entry point beside klrl_act, by its name after klrl_."""
    renamed = [
        f"#ifndef klrl_{name}\n"
        f"#define klrl_{name} KLRL_NAMED(klrl_act, _{name.removeprefix('act_')})\n#endif"
        for name in others
    ]
    lines = [
        *(f"#define KLRL_{name} {size}" for name, size in sizes.items()),
        "",
        *([_RENAMING, *renamed, "#endif", ""] if others else ()),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(f"{signature};" for signature in (ACT, *others.values())),
        "#ifdef __cplusplus\n}\n#endif",
    ]
    return "\n".join(lines)


def _sizes(controller: Controller) -> str:
    outputs = "a score for each action" if controller.interface.actions.count else "the action"
    return (
        f"#define KLRL_INPUTS {_width(controller)} /* the observation, then what is remembered */\n"
        f"#define KLRL_OUTPUTS {len(controller.function.offset)} /* {outputs} */\n"
        f"#define KLRL_POINTS {controller.function.size}"
    )


def _constants(controller: Controller) -> Iterator[str]:
    function, actions, vectors = controller.function, controller.interface.actions, []
    if normaliser := controller.normaliser:
        vectors.append(array("klrl_mean", "[KLRL_OBSERVATION]", normaliser.mean))
        vectors.append(array("klrl_deviation", "[KLRL_OBSERVATION]", normaliser.deviation))
    if actions.count:
        vectors.append(array("klrl_choices", "[KLRL_OUTPUTS][KLRL_ACTION]", controller.choices))
    else:
        vectors.append(array("klrl_low", "[KLRL_ACTION]", actions.low))
        vectors.append(array("klrl_high", "[KLRL_ACTION]", actions.high))
    yield "\n".join(vectors)

    metric = function.scaler.metric
    parts = [array("klrl_offset", "[KLRL_OUTPUTS]", function.offset)]
    if function.size or function.slopes.size:
        parts.append(array("klrl_centre", "[KLRL_INPUTS]", function.scaler.centre))
    if function.slopes.size:
        parts.append(array("klrl_slopes", "[KLRL_INPUTS][KLRL_OUTPUTS]", function.slopes))
    if function.size and len(metric) == 1:
        parts.append(array("klrl_metric", "[KLRL_INPUTS]", metric[0]))
    elif function.size:
        parts.append(array("klrl_metric", "[KLRL_INPUTS][KLRL_INPUTS]", metric))
    yield "\n".join(parts)
    if function.size:
        yield array("klrl_points", "[KLRL_POINTS][KLRL_INPUTS]", function.points)
        yield array("klrl_coefficients", "[KLRL_POINTS][KLRL_OUTPUTS]", function.coefficients)


def _function(function: _core.KernelFunction) -> str:
    formula, code = "offset", "  for (int j = 0; j < KLRL_OUTPUTS; ++j) f[j] = klrl_offset[j];\n"
    if function.slopes.size:
        formula += " + (x - centre) slopes"
        code += _LINEAR_TERM
    if function.size:
        formula += " + kernel((x - centre) metric, points) coefficients"
        code += _DIAGONAL_METRIC if len(function.scaler.metric) == 1 else _FULL_METRIC
        code += _KERNEL_SUM
    if not (function.size or function.slopes.size):
        code += "  (void)x;\n"
    return (
        f"/* f = {formula} */\nstatic void klrl_function(const double *x, double *f) {{\n{code}}}"
    )


_LINEAR_TERM = """\
  for (int k = 0; k < KLRL_INPUTS; ++k) {
    for (int j = 0; j < KLRL_OUTPUTS; ++j) f[j] += (x[k] - klrl_centre[k]) * klrl_slopes[k][j];
  }
"""
_DIAGONAL_METRIC = """\
  double z[KLRL_INPUTS];
  for (int k = 0; k < KLRL_INPUTS; ++k) z[k] = (x[k] - klrl_centre[k]) * klrl_metric[k];
"""
_FULL_METRIC = """\
  double z[KLRL_INPUTS] = {0.0};
  for (int k = 0; k < KLRL_INPUTS; ++k) {
    for (int j = 0; j < KLRL_INPUTS; ++j) z[j] += (x[k] - klrl_centre[k]) * klrl_metric[k][j];
  }
"""
_KERNEL_SUM = """\
  for (int i = 0; i < KLRL_POINTS; ++i) {
    const double similarity = klrl_kernel(z, klrl_points[i]);
    for (int j = 0; j < KLRL_OUTPUTS; ++j) f[j] += similarity * klrl_coefficients[i][j];
  }
"""


def _mask_test(mask: ObservedMask) -> str:
    count = mask.columns.shape[1]
    return f"""\
/* Whether the observed mask allows action a. Each of its columns has a value that forbids it. */
static int klrl_allows(const double *x, int a) {{
{array("columns", f"[KLRL_OUTPUTS][{count}]", mask.columns, "  ")}
{array("forbidding", f"[KLRL_OUTPUTS][{count}]", mask.forbidding, "  ")}
  for (int k = 0; k < {count}; ++k) {{
    if (x[columns[a][k]] == forbidding[a][k]) return 0;
  }}
  return 1;
}}"""


def _observed(controller: Controller) -> str:
    if controller.normaliser:
        return "(observation[k] - klrl_mean[k]) / klrl_deviation[k]"
    return "observation[k]"


def _range_test(controller: Controller) -> Iterator[str]:
    if controller.observed_range is not None:
        yield range_test(controller.observed_range, _observed(controller))


def range_test(observed_range: Array, observed: str) -> str:
    return f"""\
/* 1 if the policy was trained for such an observation, and 0 if not. */
{IN_RANGE} {{
{array("range", "[2][KLRL_OBSERVATION]", observed_range, "  ")}
  for (int k = 0; k < KLRL_OBSERVATION; ++k) {{
    const double x = {observed};
    if (!(isfinite(x) && x >= range[0][k] && x <= range[1][k])) return 0;
  }}
  return 1;
}}"""


def _act(controller: Controller) -> str:
    lines = [
        f"{_ACT_MASKED if controller.masked else ACT} {{",
        "  double x[KLRL_INPUTS], f[KLRL_OUTPUTS];",
        f"  for (int k = 0; k < KLRL_OBSERVATION; ++k) x[k] = {_observed(controller)};",
        "  for (int j = 0; j < KLRL_ACTION; ++j) action[j] = NAN;",
        "  for (int k = 0; k < KLRL_OBSERVATION; ++k) {",
        "    if (!isfinite(x[k])) return;",
        "  }",
        *_recall(controller),
        "",
        "  klrl_function(x, f);",
        *(_choose(controller) if controller.interface.actions.count else _CLIP),
        "",
        *_remember(controller),
        "}",
    ]
    return "\n".join(lines)


_CLIP = [
    "  for (int j = 0; j < KLRL_ACTION; ++j) {",
    "    action[j] = f[j] < klrl_low[j] ? klrl_low[j] : f[j] > klrl_high[j] ? klrl_high[j] : f[j];",
    "  }",
]


def _choose(controller: Controller) -> Iterator[str]:
    yield "  int best = -1; /* the first of equals */"
    yield "  for (int a = 0; a < KLRL_OUTPUTS; ++a) {"
    if controller.masked:
        yield "    if (legal && !legal[a]) continue;"
    if controller.observed_mask:
        yield "    if (!klrl_allows(x, a)) continue;"
    yield "    if (best < 0 || f[a] > f[best]) best = a;"
    yield "  }"
    if controller.masked or controller.observed_mask:
        yield "  if (best < 0) return;"
    yield "  for (int j = 0; j < KLRL_ACTION; ++j) action[j] = klrl_choices[best][j];"


def _remembered_observation(controller: Controller) -> list[str]:
    memory = controller.memory
    name = "o" if memory.size and memory.limits is not None else "x"
    return [f"{name}[{k}]" for k in range(memory.observed)]


def _recall(controller: Controller) -> Iterator[str]:
    memory = controller.memory
    if memory.size:
        yield "\n  const int started = memory[0] != 0.0;"
    if memory.size and memory.limits is not None:
        yield array("limits", "[2][KLRL_OBSERVATION]", memory.limits, "  ")
        yield "  double o[KLRL_OBSERVATION]; /* clipped, so that a wild reading does not linger */"
        yield "  for (int k = 0; k < KLRL_OBSERVATION; ++k) {"
        yield "    o[k] = fmin(fmax(x[k], limits[0][k]), limits[1][k]);"
        yield "  }"
        yield "  (void)o;"
    observed = _remembered_observation(controller)
    for i, (coupling, initial) in enumerate(zip(memory.coupling.T, memory.initial, strict=True)):
        value = weighted_sum([1, *coupling], [f"memory[{1 + i}]", *observed])
        yield statement(f"x[{memory.observed + i}] = started ? {value} : {number(initial)};")


def _remember(controller: Controller) -> Iterator[str]:
    applied = "(best == {})" if controller.interface.actions.count else "action[{}]"
    terms = _remembered_observation(controller)
    terms += [f"x[{k}]" for k in range(len(terms), _width(controller))]
    terms += map(applied.format, range(len(controller.function.offset)))
    yield "  memory[0] = 1.0; /* the episode has started */"
    for i, weights in enumerate(controller.memory.transition.T):
        yield statement(f"memory[{1 + i}] = {weighted_sum(weights, terms)};")
