/* Model predictive control. The inputs are straight lines between knots, and their values at the
 * knots minimise the cost over the horizon. Each round linearises the model along the last round's
 * path, and solves a least-squares problem (multiple shooting). No path is a free run of the
 * nonlinear model, so an unstable plant cannot carry it away. Values are scaled as the model's. */
typedef struct {
  int horizon, knots, rounds;
  int tracked;                 /* the first outputs, which have setpoints */
  const int* times;            /* knots: the step of each, from 0 up */
  const int* setpoints;        /* tracked: where the observation has each */
  const double* error_weights; /* tracked */
  const double* move_weights;  /* inputs */
  const double* bounds;        /* 2 x inputs, raw */
  const double* max_moves;     /* inputs, raw */
  const double* limits;        /* 2 x outputs */
  const double* margins;       /* horizon x outputs: how far inside its limits each must stay */
  const double* limit_weights; /* outputs */
} klrl_mpc;

/* A forecast has a row for each step after this one: the setpoints, then the measured
 * disturbances. Its last row holds from then on. */
typedef struct {
  const double *observation, *forecast;
  int steps;
} klrl_outlook;

/* Entry k of the forecast for a step. Step 0 is now, and reads the observation's column. */
static inline double klrl_foreseen(const klrl_narx* m, const klrl_mpc* c, const klrl_outlook* o,
                                   int step, int k) {
  const int row = (step < o->steps ? step : o->steps) - 1;
  if (row >= 0) return o->forecast[row * (c->tracked + m->measured) + k];
  return o->observation[k < c->tracked ? c->setpoints[k] : m->columns[m->outputs + k - c->tracked]];
}

/* The path is a window that reaches to the horizon. This is its row for a step, from 0 for now. */
static inline double* klrl_path_row(const klrl_narx* m, const klrl_mpc* c, double* path, int step) {
  return path + (c->horizon - step) * klrl_row_size(m);
}

static inline int klrl_path_size(const klrl_narx* m, const klrl_mpc* c) {
  return (c->horizon + m->depth) * klrl_row_size(m);
}

/* For each step, the last knot at or before it, plus the share of the way to the next. */
static inline void klrl_place_steps(const klrl_mpc* c, double* places) {
  for (int step = 0, knot = 0; step < c->horizon; ++step) {
    if (knot + 1 < c->knots && step == c->times[knot + 1]) ++knot;
    const double since = step - c->times[knot];
    places[step] =
        knot + (knot + 1 < c->knots ? since / (c->times[knot + 1] - c->times[knot]) : 0.0);
  }
}

/* A row for each output after each step, with its value as a linear function of the knots. */
static inline void klrl_output_rows(const klrl_narx* m, const klrl_mpc* c, const klrl_outlook* o,
                                    const double* state, double* path, const double* places,
                                    double* rows, double* work) {
  const int p = m->outputs, a = m->inputs, size = klrl_row_size(m), n = c->knots * a;
  const int width = KLRL_SLOPES + n;
  double* intercepts = work;
  for (int step = 0; step < c->horizon; ++step) {
    const double* window = klrl_path_row(m, c, path, step);
    const int knot = (int)places[step], reached = knot + 2 < c->knots ? (knot + 2) * a : n;
    for (int j = 0; j < p; ++j) {
      double *slopes = work + p + j * m->regressors, *row = rows + (step * p + j) * width;
      if (step == 0 || (m->points && step == c->times[knot])) {
        intercepts[j] = klrl_change(m, j, window, slopes, 0) + state[m->depth * size + j];
        for (int r = 0; r < m->regressors; ++r) intercepts[j] -= slopes[r] * window[m->cells[r]];
      }
      klrl_start_row(row, n, intercepts[j], 0.0, 0.0);
      for (int r = -1; r < m->regressors; ++r) { /* r = -1 is the output that the change adds to */
        const int cell = r < 0 ? j : m->cells[r], column = cell % size, when = step - cell / size;
        const double slope = r < 0 ? 1.0 : slopes[r];
        if (slope == 0.0) continue;
        if (column < p && when > 0) {
          const double* earlier = rows + ((when - 1) * p + column) * width;
          row[KLRL_CONSTANT] += slope * earlier[KLRL_CONSTANT];
          klrl_add(row + KLRL_SLOPES, slope, earlier + KLRL_SLOPES, reached);
        } else if (column >= p && column < p + a && when >= 0) {
          const int before = (int)places[when], variable = KLRL_SLOPES + before * a + column - p;
          const double share = places[when] - before;
          row[variable] += slope * (1.0 - share);
          if (share > 0.0) row[variable + a] += slope * share;
        } else {
          row[KLRL_CONSTANT] += slope * window[cell];
        }
      }
      if (j < c->tracked) {
        row[KLRL_TARGET] = klrl_scaled(m, j, klrl_foreseen(m, c, o, step, j));
        row[KLRL_WEIGHT] = c->error_weights[j];
      }
      const double margin = c->margins[step * p + j];
      klrl_bound_row(row, c->limits[j] + margin, c->limits[p + j] - margin, c->limit_weights[j]);
    }
  }
}

/* After the output rows, two rows for each variable: its move, and its value. Their bounds are far
 * stiffer than anything else that acts on that variable. */
static inline void klrl_input_rows(const klrl_narx* m, const klrl_mpc* c, const double* state,
                                   double* rows) {
  const int p = m->outputs, a = m->inputs, n = c->knots * a, width = KLRL_SLOPES + n;
  double* first = rows + c->horizon * p * width;
  for (int i = 0; i < a; ++i) {
    double curvature = c->move_weights[i];
    for (const double* row = rows; row < first; row += width) {
      double effect = 0.0; /* of holding the input one unit higher */
      for (int v = i; v < n; v += a) effect += fabs(row[KLRL_SLOPES + v]);
      curvature += (row[KLRL_WEIGHT] + row[KLRL_STIFFNESS]) * effect * effect;
    }
    for (int knot = 0, v = i; knot < c->knots; ++knot, v += a) {
      double *move = first + 2 * v * width, *value = move + width;
      const double gap = knot ? c->times[knot] - c->times[knot - 1] : 1.0;
      const double most = gap * c->max_moves[i] / m->unit[p + i];
      klrl_start_row(move, n, knot ? 0.0 : -state[p + i], 0.0, c->move_weights[i] / gap);
      klrl_bound_row(move, -most, most, 1e3 * curvature);
      move[KLRL_SLOPES + v] = 1.0;
      if (knot) move[KLRL_SLOPES + v - a] = -1.0;
      klrl_start_row(value, n, 0.0, 0.0, 0.0);
      klrl_bound_row(value, klrl_scaled(m, p + i, c->bounds[i]),
                     klrl_scaled(m, p + i, c->bounds[a + i]), 1e3 * curvature);
      value[KLRL_SLOPES + v] = 1.0;
    }
  }
}

/* Moves the path this share of the way to the plan z. */
static inline void klrl_follow_plan(const klrl_narx* m, const klrl_mpc* c, const double* rows,
                                    const double* places, const double* z, double share,
                                    double* path) {
  const int p = m->outputs, a = m->inputs, width = KLRL_SLOPES + c->knots * a;
  for (int step = 0; step < c->horizon; ++step) {
    double* inputs = klrl_path_row(m, c, path, step) + p;
    double* outputs = klrl_path_row(m, c, path, step + 1);
    const int knot = (int)places[step];
    const double *before = z + knot * a, *after = before + (places[step] > knot) * a;
    for (int i = 0; i < a; ++i) {
      inputs[i] += share * (before[i] + (places[step] - knot) * (after[i] - before[i]) - inputs[i]);
    }
    for (int j = 0; j < p; ++j) {
      outputs[j] += share * (rows[(step * p + j) * width + KLRL_VALUE] - outputs[j]);
    }
  }
}

static inline int klrl_plan_rows(const klrl_narx* m, const klrl_mpc* c) {
  return c->horizon * m->outputs + 2 * c->knots * m->inputs;
}

/* The doubles that klrl_plan needs in work. That is also enough for the filter. */
static inline int klrl_plan_work(const klrl_narx* m, const klrl_mpc* c) {
  const int n = c->knots * m->inputs, rows = klrl_plan_rows(m, c) * (KLRL_SLOPES + n);
  const int linearised = m->outputs * (1 + m->regressors);
  return klrl_path_size(m, c) + c->horizon + n + rows + linearised + klrl_least_squares_work(n);
}

/* Writes the raw action for a filtered state, whose newest row holds the last inputs. If those are
 * only a guess, an input that has a greatest move stays as it is. work begins with the path. */
static inline void klrl_plan(const klrl_narx* m, const klrl_mpc* c, const klrl_outlook* o,
                             const double* state, int is_guess, double* action, double* work) {
  const int p = m->outputs, a = m->inputs, size = klrl_row_size(m), n = c->knots * a;
  double *path = work, *places = path + klrl_path_size(m, c), *z = places + c->horizon;
  double *rows = z + n, *rest = rows + klrl_plan_rows(m, c) * (KLRL_SLOPES + n);
  klrl_place_steps(c, places);
  klrl_copy(klrl_path_row(m, c, path, 0), state, m->depth * size);
  for (int step = 1; step <= c->horizon; ++step) { /* The first path holds everything still. */
    double* row = klrl_path_row(m, c, path, step);
    klrl_copy(row, row + size, size);
    for (int k = 0; k < m->measured && step <= o->steps; ++k) {
      klrl_measure(m, k, klrl_foreseen(m, c, o, step, c->tracked + k), row + size, row);
    }
  }
  for (int v = 0; v < n; ++v) z[v] = state[p + v % a];

  for (int round = 0; round < c->rounds; ++round) {
    klrl_output_rows(m, c, o, state, path, places, rows, rest);
    klrl_input_rows(m, c, state, rows);
    klrl_least_squares(rows, klrl_plan_rows(m, c), n, z, rest);
    /* Half steps keep the rounds from swinging across a bend in the model. */
    const double share = round == 0 || round + 1 == c->rounds ? 1.0 : 0.5;
    klrl_follow_plan(m, c, rows, places, z, share, path);
  }

  for (int i = 0; i < a; ++i) {
    const double last = m->centre[p + i] + m->unit[p + i] * state[p + i];
    const double wanted = isfinite(z[i]) ? m->centre[p + i] + m->unit[p + i] * z[i] : last;
    const double most = is_guess && isfinite(c->max_moves[i]) ? 0.0 : c->max_moves[i];
    action[i] =
        klrl_clip(klrl_clip(wanted, last - most, last + most), c->bounds[i], c->bounds[a + i]);
  }
}
