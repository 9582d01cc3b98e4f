"""A small trained model of every kind. Run this file to save them for a new format version."""

import json
from pathlib import Path

import gymnasium
import numpy as np

import klrl
from klrl._migrations import FORMAT_VERSION
from klrl.agents.base import Agent
from klrl.agents.supervision.review import Entrant

FOLDER = Path(__file__).with_name("formats")
PENDULUM, CAR = "klrl.envs:klrl/Pendulum-v0", "klrl.envs:klrl/MountainCar-v0"
TANK = "klrl.envs:klrl/Tank-v0"
ENVS = {
    "kernel-pg": PENDULUM,
    "gp-dyna": PENDULUM,
    "gp-dyna-discrete": "CartPole-v1",
    "gp-dyna-log": PENDULUM,
    "gp-dyna-trial": TANK,
    "gp-mpc": TANK,
    "fitted-q": CAR,
    "gp-sarsa": CAR,
    "rkrl": CAR,
    "rkrl-gp-dyna": PENDULUM,
    "rkrl-fitted-q": CAR,
}


def _lifelong():
    learner = klrl.LifelongPG(2, max_size=10, rng=0)
    return learner.learn(PENDULUM, 600, "first").learn(PENDULUM, 200, 2)


def _lifelong_dyna():
    agent = klrl.GPDyna.Settings(model_size=8, max_size=10, sweeps=1, first_update=100)
    learner = klrl.LifelongPG(agent=agent, max_size=8, task_states=20, rng=0)
    return learner.learn(PENDULUM, 200, "first").learn(PENDULUM, 200, 1).learn(PENDULUM, 200, 2)


def _dyna(env):
    return klrl.GPDyna(env, model_size=8, max_size=10, first_update=70, rng=0).learn(150)


def _log(env, controller, steps):
    """The columns of one episode, and its last observation."""
    (observation, _), rows = env.reset(seed=0), []
    for _ in range(steps):
        reached, reward, *_ = env.step(action := controller(observation))
        rows.append((observation, action, reward, observation := reached))
    return zip(*rows, strict=True), observation


def _dyna_with_a_log():
    """It has a memory and a clone, and is between an act and its observe."""
    env = gymnasium.make(PENDULUM)
    agent = klrl.GPDyna(PENDULUM, model_size=8, max_size=10, first_update=70, memory=1, rng=0)
    log, observation = _log(env, lambda seen: np.clip(-0.5 * seen[2:], -2, 2), 60)
    agent.add_transitions(*log).improve()
    observation, reward, *_ = env.step(agent.act(observation))
    agent.observe(reward, observation)
    agent.act(observation)
    return agent


def _dyna_on_trial():
    """Its clone has measured itself on a log, and a candidate is on trial."""
    env = gymnasium.make(TANK)
    agent = klrl.GPDyna(TANK, model_size=8, max_size=10, sweeps=1, rng=0)
    agent.add_transitions(*_log(env, lambda seen: [8 + 6 * (seen[1] - seen[0])], 600)[0])
    supervisor = agent.improve().supervisor
    supervisor.trials, supervisor.challenger = 1, Entrant(1, supervisor.candidate)
    observation, reward, *_ = env.step(agent.act(env.reset(seed=1)[0]))
    agent.observe(reward, observation)
    return agent


def _mpc():
    goal = klrl.Tracking(0, 1, scales=0.5, limits={0: (None, 1.8)}, max_move=5)
    return klrl.GPMPC(TANK, objective=goal, first_update=150, rng=0).learn(150)


# Of the kinds that format 1 lacks.
FIRST_VERSIONS = {
    "gp": 4,
    "gp-sparse": 4,
    "gp-dyna": 2,
    "gp-dyna-discrete": 2,
    "gp-dyna-log": 3,
    "gp-dyna-trial": 4,
    "gp-mpc": 4,
    "mpc-policy": 4,
    "dynamics-model": 4,
    "lifelong-dyna": 3,
    "policy-set": 3,
    "rkrl-gp-dyna": 3,
}
MAKERS = {
    "gp": lambda: train(klrl.GP()),
    "gp-sparse": lambda: train(klrl.GP(max_size=5, neighbours=8)),
    "online-gp": lambda: train(klrl.OnlineGP(klrl.RBF([1.0, 2.0]) + klrl.Linear(), max_size=8)),
    "kernel-pg": lambda: klrl.KernelPG(PENDULUM, max_size=10, rng=0).learn(800),
    "kernel-policy": lambda: MAKERS["kernel-pg"]().policy,
    "gp-dyna": lambda: _dyna(PENDULUM),
    "gp-dyna-discrete": lambda: _dyna("CartPole-v1"),
    "gp-dyna-log": _dyna_with_a_log,
    "gp-dyna-trial": _dyna_on_trial,
    "gp-mpc": _mpc,
    "mpc-policy": lambda: _mpc().candidate,
    "dynamics-model": lambda: _mpc().model,
    "fitted-q": lambda: klrl.GPFittedQ(CAR, max_size=10, rng=0).learn(200),
    "gp-sarsa": lambda: klrl.GPSARSA(CAR, max_size=10, rng=0).learn(1500),
    "rkrl": lambda: klrl.RKRL(CAR, n_particles=2, max_size=10, rng=0).learn(8000),
    "rkrl-fitted-q": lambda: klrl.RKRL(
        CAR, agent=klrl.GPFittedQ, n_particles=2, max_size=10, rng=0
    ).learn(200),
    "rkrl-gp-dyna": lambda: klrl.RKRL(
        PENDULUM, n_particles=2, model_size=8, max_size=10, sweeps=1, first_update=70, rng=0
    ).learn(200),
    "lifelong": _lifelong,
    "skill-set": lambda: _lifelong().export(),
    "lifelong-dyna": _lifelong_dyna,
    "policy-set": lambda: _lifelong_dyna().export(),
}


def train(model):
    """A little more learning, for those that can."""
    if isinstance(model, klrl.OnlineGP):
        X = np.random.default_rng(1).normal(size=(30, 2))
        model.update(X, np.sin(X[:, 0]))
    elif isinstance(model, klrl.GP):
        X = np.random.default_rng(1).normal(size=(80, 2))
        model.fit(X, np.sin(3 * X[:, 0]) * X[:, 1])
    elif isinstance(model, klrl.LifelongPG):
        model.learn(PENDULUM, 200, 2)
    elif isinstance(model, Agent):
        model.learn(200)
    return model


def behaviour(model):
    """What the model answers for fixed inputs."""
    rng = np.random.default_rng(0)
    if isinstance(model, klrl.OnlineGP | klrl.GP):
        return np.stack(model.predict(rng.normal(size=(5, 2)), return_std=True))
    if isinstance(model, klrl.DynamicsModel):
        return np.stack(model.simulate([[1, 1]], rng.uniform(6, 10, (8, 1)), return_std=True))
    if isinstance(model, klrl.GPMPC | klrl.MPCPolicy):
        observations = rng.uniform(0.8, 1.2, (5, 2))
        return model.predict(observations, model.predict(observations)[1])[0]
    if hasattr(model, "tasks"):
        return np.stack([behaviour(model.policy(task)) for task in model.tasks])
    if isinstance(model, klrl.KernelPG | klrl.KernelPolicy):
        return model.predict(rng.uniform(-1, 1, (5, 3)), deterministic=True)[0]
    model = model.champion if isinstance(model, klrl.RKRL) else model
    if isinstance(model, klrl.GPDyna):
        states = rng.uniform(-0.2, 0.2, (5, model.interface.observations.size))
        actions = model.predict(states, deterministic=True)[0]
        return np.column_stack([actions, *model.model.predict(states, actions, return_std=True)])
    return model.values(rng.uniform([-1.2, -0.07], [0.5, 0.07], (5, 2)))


def save_all(folder):
    folder.mkdir(parents=True)  # a released version's files are never written again
    models = {name: make() for name, make in MAKERS.items()}
    for name, model in models.items():
        model.save(folder / f"{name}.klrl")
    expected = {name: behaviour(model).tolist() for name, model in models.items()}
    (folder / "behaviour.json").write_text(json.dumps(expected) + "\n")


def assert_opens_and_trains_on(folder, name):
    model = klrl.load(folder / f"{name}.klrl", ENVS.get(name))
    actual = behaviour(model)
    expected = np.array(json.loads((folder / "behaviour.json").read_text())[name])
    if (folder.name, name) == ("3", "gp-dyna-log"):
        # That release left out of its deviations what `predict` loses by having no history.
        assert (actual[:, 5:8] >= expected[:, 5:8] - 1e-4).all()
        expected[:, 5:8] = actual[:, 5:8]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    assert np.isfinite(behaviour(train(model))).all()


if __name__ == "__main__":
    save_all(FOLDER / str(FORMAT_VERSION))
