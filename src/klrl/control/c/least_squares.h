/* Least squares with soft bounds, by Newton's method with an exact line search. It minimises
 *
 *   sum over rows of  weight (v - target)^2 + stiffness (distance of v from [low, high])^2
 *
 * where each row's value is v = constant + slopes . z. A row is these fields, then its slopes. */
enum {
  KLRL_CONSTANT,
  KLRL_TARGET,
  KLRL_WEIGHT,
  KLRL_LOW,
  KLRL_HIGH,
  KLRL_STIFFNESS,
  KLRL_VALUE, /* at the present z */
  KLRL_RATE,  /* the value's change along the Newton step */
  KLRL_SLOPES
};
enum { KLRL_NEWTON_STEPS = 40, KLRL_LINE_STEPS = 30 };

static inline double klrl_clip(double x, double low, double high) {
  return x < low ? low : x > high ? high : x;
}

static inline double klrl_dot(const double* a, const double* b, int n) {
  double even = 0.0, odd = 0.0;
  for (int i = 0; i + 1 < n; i += 2) {
    even += a[i] * b[i];
    odd += a[i + 1] * b[i + 1];
  }
  return even + odd + (n % 2 ? a[n - 1] * b[n - 1] : 0.0);
}

/* y += factor x */
static inline void klrl_add(double* y, double factor, const double* x, int n) {
  if (factor == 0.0) return;
  for (int i = 0; i < n; ++i) y[i] += factor * x[i];
}

static inline void klrl_fill(double* y, double value, int n) {
  for (int i = 0; i < n; ++i) y[i] = value;
}

static inline void klrl_copy(double* y, const double* x, int n) {
  for (int i = 0; i < n; ++i) y[i] = x[i];
}

/* Starts a row that has no slopes and no bounds, for n variables. */
static inline void klrl_start_row(double* row, int n, double constant, double target,
                                  double weight) {
  klrl_fill(row, 0.0, KLRL_SLOPES + n);
  row[KLRL_CONSTANT] = constant;
  row[KLRL_TARGET] = target;
  row[KLRL_WEIGHT] = weight;
  row[KLRL_LOW] = -INFINITY;
  row[KLRL_HIGH] = INFINITY;
}

static inline void klrl_bound_row(double* row, double low, double high, double stiffness) {
  row[KLRL_LOW] = low;
  row[KLRL_HIGH] = high;
  row[KLRL_STIFFNESS] = stiffness;
}

/* How far a row would be beyond its bounds after this share of the step. */
static inline double klrl_excess(const double* row, double share) {
  const double value = row[KLRL_VALUE] + share * row[KLRL_RATE];
  return value - klrl_clip(value, row[KLRL_LOW], row[KLRL_HIGH]);
}

/* The lower triangle of a += weight x x'. */
static inline void klrl_add_outer(double* a, double weight, const double* x, int n) {
  for (int i = 0; i < n && weight != 0.0; ++i) klrl_add(a + i * n, weight * x[i], x, i + 1);
}

/* Overwrites b with the solution of a x = b, and a's lower triangle with its Cholesky factor. */
static inline void klrl_solve(double* a, double* b, int n) {
  for (int i = 0; i < n; ++i) {
    double* row = a + i * n;
    for (int j = 0; j < i; ++j) row[j] = (row[j] - klrl_dot(row, a + j * n, j)) * a[j * n + j];
    const double pivot = klrl_clip(row[i] - klrl_dot(row, row, i), 1e-14 * row[i], INFINITY);
    row[i] = 1.0 / sqrt(pivot + 1e-300); /* the diagonal holds reciprocals */
    b[i] = (b[i] - klrl_dot(row, b, i)) * row[i];
  }
  for (int i = n - 1; i >= 0; --i) {
    b[i] *= a[i * n + i];
    klrl_add(b, -b[i], a + i * n, i);
  }
}

/* The share of the step at which the cost is least. Its derivative is piecewise linear. */
static inline double klrl_line_search(const double* rows, int count, int width) {
  double share = 1.0, short_share = 0.0, long_share = 1.0;
  for (int round = 0; round < KLRL_LINE_STEPS; ++round) {
    double slope = 0.0, curvature = 1e-300;
    for (const double* row = rows; row < rows + count * width; row += width) {
      const double rate = row[KLRL_RATE], excess = klrl_excess(row, share);
      const double error = row[KLRL_VALUE] + share * rate - row[KLRL_TARGET];
      slope += (row[KLRL_WEIGHT] * error + row[KLRL_STIFFNESS] * excess) * rate;
      curvature += (row[KLRL_WEIGHT] + (excess != 0.0) * row[KLRL_STIFFNESS]) * rate * rate;
    }
    const double next = share - slope / curvature;
    if (fabs(next - share) <= 1e-9 * share || (slope < 0.0 && share == 1.0)) break;
    *(slope > 0.0 ? &long_share : &short_share) = share;
    share = next > short_share && next < long_share ? next : (short_share + long_share) / 2.0;
  }
  return share;
}

static inline int klrl_least_squares_work(int n) { return 2 * n * n + n; }

/* Improves the n variables z until they are optimal, or for KLRL_NEWTON_STEPS steps. */
static inline void klrl_least_squares(double* rows, int count, int n, double* z, double* work) {
  const int width = KLRL_SLOPES + n;
  double *end = rows + count * width, *fixed = work, *hessian = work + n * n;
  double* step = hessian + n * n;
  klrl_fill(fixed, 0.0, n * n);
  for (double* row = rows; row < end; row += width) {
    klrl_add_outer(fixed, row[KLRL_WEIGHT], row + KLRL_SLOPES, n);
    row[KLRL_VALUE] = row[KLRL_CONSTANT] + klrl_dot(row + KLRL_SLOPES, z, n);
  }
  for (int round = 0, changes = 1; changes && round < KLRL_NEWTON_STEPS; ++round) {
    klrl_copy(hessian, fixed, n * n);
    klrl_fill(step, 0.0, n);
    for (double* row = rows; row < end; row += width) {
      const double excess = klrl_excess(row, 0.0), error = row[KLRL_VALUE] - row[KLRL_TARGET];
      const double pull = row[KLRL_WEIGHT] * error + row[KLRL_STIFFNESS] * excess;
      klrl_add(step, -pull, row + KLRL_SLOPES, n);
      if (excess != 0.0) klrl_add_outer(hessian, row[KLRL_STIFFNESS], row + KLRL_SLOPES, n);
    }
    klrl_solve(hessian, step, n);

    changes = 0; /* the rows that the whole step would take across a bound */
    for (double* row = rows; row < end; row += width) {
      row[KLRL_RATE] = klrl_dot(row + KLRL_SLOPES, step, n);
      const double before = klrl_excess(row, 0.0), after = klrl_excess(row, 1.0);
      changes += (before > 0.0) != (after > 0.0) || (before < 0.0) != (after < 0.0);
    }
    const double share = changes ? klrl_line_search(rows, count, width) : 1.0;
    klrl_add(z, share, step, n);
    for (double* row = rows; row < end; row += width) row[KLRL_VALUE] += share * row[KLRL_RATE];
  }
}
