"""Learn a few pendulums, then solve a new one from a single random episode."""

import gymnasium

import klrl

learner = klrl.LifelongPG(rng=0)
for gravity in (7.0, 9.0, 12.0):
    env = gymnasium.make("Pendulum-v1", g=gravity)
    learner.learn(env, total_timesteps=10_000, task=f"g={gravity}")

new = gymnasium.make("Pendulum-v1", g=10.0)
learner.learn(new, total_timesteps=200, task="new")
print("after 200 steps:", klrl.evaluate(learner.policy("new"), new, episodes=10, rng=1))
