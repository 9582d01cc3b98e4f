/* A plant's model, and the filter that follows the plant with it. Values are scaled, as
 * (raw - centre)/unit. A state is a window of past rows, newest first, then a disturbance for each
 * output. A row holds the outputs, the inputs and the measured disturbances. For each output,
 *
 *   next output = output + constant + weights . x + GP(first few of x) + disturbance
 *
 * where the regressors x are chosen cells of the window. The GP has a Matern 5/2 kernel. Beyond
 * the edges of the data it goes on in a straight line, at its mean slope within them. */
typedef struct {
  int outputs, inputs, measured;
  int depth;                  /* the window's rows */
  int order;                  /* the rows of outputs that the filter corrects */
  int regressors, gp_inputs;  /* the GP reads the first gp_inputs regressors */
  int points;                 /* of each output's GP */
  const int* columns;         /* where the observation has each output and measured disturbance */
  const int* cells;           /* each regressor's place in the window */
  const double* centre;       /* for each column of a row */
  const double* unit;         /* for each column of a row */
  const double* seen;         /* 2 x the columns of a row: their least and greatest values */
  const double* constants;    /* outputs */
  const double* weights;      /* outputs x regressors */
  const double* metrics;      /* outputs x gp_inputs x gp_inputs: z = metric x */
  const double* locations;    /* outputs x points x gp_inputs, as values of z */
  const double* coefficients; /* outputs x points */
  const double* trends;       /* outputs x gp_inputs: the GP's slopes beyond the edges */
  const double* gains;        /* outputs x (order + 1): for each past output, and the disturbance */
  const double* persistence;  /* outputs: the share of the disturbance that stays each step */
  const double* noise;        /* outputs: the deviation of the one-step error */
} klrl_narx;

enum { KLRL_MAX_GP_INPUTS = 16, KLRL_REST_ROUNDS = 4 };

static inline int klrl_row_size(const klrl_narx* m) { return m->outputs + m->inputs + m->measured; }

static inline int klrl_state_size(const klrl_narx* m) {
  return m->depth * klrl_row_size(m) + m->outputs;
}

/* Output j's GP. It adds its gradient to slopes, and writes each point's kernel value to
 * similarities. Either may be null. */
static inline double klrl_gp(const klrl_narx* m, int j, const double* window, double* slopes,
                             double* similarities) {
  const int n = m->gp_inputs, size = klrl_row_size(m);
  const double* metric = m->metrics + j * n * n;
  double x[KLRL_MAX_GP_INPUTS], z[KLRL_MAX_GP_INPUTS], by_z[KLRL_MAX_GP_INPUTS], sum = 0.0;
  for (int k = 0; k < n; ++k) {
    const int column = m->cells[k] % size;
    x[k] = klrl_clip(window[m->cells[k]], m->seen[column], m->seen[size + column]);
    by_z[k] = 0.0;
  }
  for (int k = 0; k < n; ++k) z[k] = klrl_dot(metric + k * n, x, n);
  for (int i = 0; i < m->points; ++i) {
    const double* location = m->locations + (j * m->points + i) * n;
    const double coefficient = m->coefficients[j * m->points + i];
    if (coefficient == 0.0 && !similarities) continue;
    double square = 0.0;
    for (int k = 0; k < n; ++k) square += (z[k] - location[k]) * (z[k] - location[k]);
    const double r = sqrt(5.0 * square), decay = exp(-r);
    const double similarity = (1.0 + r + r * r / 3.0) * decay;
    const double pull = coefficient * 5.0 / 3.0 * (1.0 + r) * decay;
    sum += coefficient * similarity;
    if (similarities) similarities[i] = similarity;
    for (int k = 0; k < n && slopes; ++k) by_z[k] += pull * (location[k] - z[k]);
  }
  for (int k = 0; k < n; ++k) {
    const double beyond = window[m->cells[k]] - x[k], trend = m->trends[j * n + k];
    sum += trend * beyond;
    if (slopes && beyond != 0.0) slopes[k] += trend;
    for (int l = 0; l < n && slopes && beyond == 0.0; ++l) slopes[k] += by_z[l] * metric[l * n + k];
  }
  return sum;
}

/* Output j's change in one step, without its disturbance. Unless they are null, slopes gets the
 * derivative by each regressor, and similarities the GP's kernel values. */
static inline double klrl_change(const klrl_narx* m, int j, const double* window, double* slopes,
                                 double* similarities) {
  const double* weights = m->weights + j * m->regressors;
  double sum = m->constants[j];
  for (int r = 0; r < m->regressors; ++r) sum += weights[r] * window[m->cells[r]];
  if (slopes) klrl_copy(slopes, weights, m->regressors);
  return m->points ? sum + klrl_gp(m, j, window, slopes, similarities) : sum;
}

/* Moves the state one step on, to the predicted outputs. The newest row must hold the inputs that
 * were applied. They stay in the new row, as the measured disturbances do. */
static inline void klrl_advance(const klrl_narx* m, double* state, const double* changes) {
  const int size = klrl_row_size(m);
  double* disturbances = state + m->depth * size;
  for (int k = m->depth * size - 1; k >= size; --k) state[k] = state[k - size];
  for (int j = 0; j < m->outputs; ++j) {
    state[j] += changes[j] + disturbances[j];
    disturbances[j] *= m->persistence[j];
  }
}

/* Corrects the state by output j's prediction error, and returns the error that it used. That is
 * at most the width of the data, so one wild reading does not linger. */
static inline double klrl_correct(const klrl_narx* m, int j, double error, double* state) {
  const int size = klrl_row_size(m);
  const double* gains = m->gains + j * (m->order + 1);
  const double width = m->seen[size + j] - m->seen[j], used = klrl_clip(error, -width, width);
  for (int lag = 0; lag < m->order; ++lag) state[lag * size + j] += gains[lag] * used;
  state[m->depth * size + j] += gains[m->order] * used;
  return used;
}

static inline double klrl_scaled(const klrl_narx* m, int column, double raw) {
  return (raw - m->centre[column]) / m->unit[column];
}

/* Writes a reading of measured disturbance k to a row. It moves at most the width of the data. */
static inline void klrl_measure(const klrl_narx* m, int k, double raw, const double* last,
                                double* row) {
  const int column = m->outputs + m->inputs + k;
  const double width = m->seen[klrl_row_size(m) + column] - m->seen[column];
  row[column] = klrl_clip(klrl_scaled(m, column, raw), last[column] - width, last[column] + width);
}

static inline void klrl_set_inputs(const klrl_narx* m, const double* action, double* state) {
  for (int i = 0; i < m->inputs; ++i) {
    state[m->outputs + i] = klrl_scaled(m, m->outputs + i, action[i]);
  }
}

static inline int klrl_filter_work(const klrl_narx* m) {
  const int rows = (m->outputs + m->inputs) * (KLRL_SLOPES + m->inputs);
  return rows + m->regressors + klrl_least_squares_work(m->inputs);
}

/* Replaces the inputs in the window by those that would hold its outputs still. */
static inline void klrl_find_rest(const klrl_narx* m, double* state, double* work) {
  const int p = m->outputs, a = m->inputs, size = klrl_row_size(m), width = KLRL_SLOPES + a;
  double *slopes = work + (p + a) * width, *inputs = state + p;
  for (int round = 0; round < (m->points ? KLRL_REST_ROUNDS : 1); ++round) {
    for (int j = 0; j < p; ++j) {
      double *row = work + j * width, change = klrl_change(m, j, state, slopes, 0);
      klrl_start_row(row, a, change, 0.0, 1.0 / (m->noise[j] * m->noise[j]));
      for (int r = 0; r < m->regressors; ++r) {
        const int i = m->cells[r] % size - p;
        if (i >= 0 && i < a) row[KLRL_SLOPES + i] += slopes[r];
      }
      row[KLRL_CONSTANT] -= klrl_dot(row + KLRL_SLOPES, inputs, a);
    }
    for (int i = 0; i < a; ++i) { /* Where the outputs say little, the usual input is likely. */
      double* row = work + (p + i) * width;
      klrl_start_row(row, a, 0.0, 0.0, 0.01);
      row[KLRL_SLOPES + i] = 1.0;
    }
    klrl_least_squares(work, p + a, a, inputs, slopes + m->regressors);
    for (int k = p; k < p + a; ++k) state[k] = klrl_clip(state[k], m->seen[k], m->seen[size + k]);
    for (int lag = 1; lag < m->depth; ++lag) klrl_copy(state + lag * size + p, inputs, a);
  }
}

/* The state of a plant that has been at rest. If knows_inputs, the newest row holds its inputs. */
static inline void klrl_start(const klrl_narx* m, const double* observation, int knows_inputs,
                              double* state, double* work) {
  const int p = m->outputs, size = klrl_row_size(m);
  for (int k = 0; k < p + m->measured; ++k) {
    const int column = k < p ? k : k + m->inputs;
    const double low = m->seen[column], high = m->seen[size + column], reach = 10.0 * (high - low);
    const double value = klrl_scaled(m, column, observation[m->columns[k]]);
    state[column] = klrl_clip(value, low - reach, high + reach);
  }
  if (!knows_inputs) klrl_fill(state + p, 0.0, m->inputs);
  for (int lag = 1; lag < m->depth; ++lag) klrl_copy(state + lag * size, state, size);
  klrl_fill(state + m->depth * size, 0.0, p);
  if (!knows_inputs) klrl_find_rest(m, state, work);
}

/* One step of the filter: predicts the observation, and corrects the state by what was read. */
static inline void klrl_filter(const klrl_narx* m, const double* observation, double* state,
                               double* work) {
  for (int j = 0; j < m->outputs; ++j) work[j] = klrl_change(m, j, state, 0, 0);
  klrl_advance(m, state, work);
  for (int j = 0; j < m->outputs; ++j) {
    klrl_correct(m, j, klrl_scaled(m, j, observation[m->columns[j]]) - state[j], state);
  }
  for (int k = 0; k < m->measured; ++k) {
    klrl_measure(m, k, observation[m->columns[m->outputs + k]], state, state);
  }
}
