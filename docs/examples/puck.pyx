# A puck on a line, to be pushed to the origin. state = (position, velocity); parameters = (mass,).
from klrl.capi cimport RUNNING


cdef api int reset(const double* parameters, const double* random, double* state,
                   double* observation) noexcept nogil:
    state[0] = 4 * random[0] - 2
    observation[0], observation[1] = state[0], state[1]
    return RUNNING


cdef api int step(const double* parameters, const double* random, const double* action,
                  double* state, double* observation, double* reward) noexcept nogil:
    state[1] = 0.9 * state[1] + 0.5 * action[0] / parameters[0]
    state[0] += 0.2 * state[1]
    observation[0], observation[1] = state[0], state[1]
    reward[0] = -abs(state[0])
    return RUNNING
