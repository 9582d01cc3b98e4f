"""The settings that RL Baselines3 Zoo (github.com/DLR-RM/rl-baselines3-zoo) publishes."""

# ruff: noqa: C408


def falling_from(first):
    return lambda remaining: first * remaining


_PPO_SPARSE = dict(n_timesteps=1_000_000, n_envs=16, normalize=True, gamma=0.99, n_epochs=4)
_WIDE = dict(policy_kwargs=dict(net_arch=[256, 256]))

# fmt: off
ZOO = {
    "PPO": {
        "CartPole-v1": dict(
            n_timesteps=100_000, n_envs=8, n_steps=32, batch_size=256, n_epochs=20, gamma=0.98,
            gae_lambda=0.8, learning_rate=falling_from(1e-3), clip_range=falling_from(0.2),
        ),
        "MountainCar-v0": dict(_PPO_SPARSE, n_steps=16, gae_lambda=0.98),
        "Acrobot-v1": dict(_PPO_SPARSE, n_steps=256, gae_lambda=0.94),
        "Pendulum-v1": dict(
            n_timesteps=100_000, n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3,
            use_sde=True, sde_sample_freq=4,
        ),
        "MountainCarContinuous-v0": dict(
            n_timesteps=20_000, normalize=True, n_steps=8, batch_size=256, gamma=0.9999,
            gae_lambda=0.9, learning_rate=7.77e-5, clip_range=0.1, ent_coef=0.00429, vf_coef=0.19,
            max_grad_norm=5, use_sde=True, policy_kwargs=dict(log_std_init=-3.29, ortho_init=False),
        ),
    },
    "DQN": {
        "CartPole-v1": dict(
            _WIDE, n_timesteps=50_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
            learning_starts=1000, gamma=0.99, target_update_interval=10, train_freq=256,
            gradient_steps=128, exploration_fraction=0.16, exploration_final_eps=0.04,
        ),
        "MountainCar-v0": dict(
            _WIDE, n_timesteps=120_000, learning_rate=4e-3, batch_size=128, buffer_size=10_000,
            learning_starts=1000, gamma=0.98, target_update_interval=600, train_freq=16,
            gradient_steps=8, exploration_fraction=0.2, exploration_final_eps=0.07,
        ),
        "Acrobot-v1": dict(
            _WIDE, n_timesteps=100_000, learning_rate=6.3e-4, batch_size=128, buffer_size=50_000,
            learning_starts=0, gamma=0.99, target_update_interval=250, train_freq=4,
            gradient_steps=-1, exploration_fraction=0.12, exploration_final_eps=0.1,
        ),
    },
    "SAC": {
        "Pendulum-v1": dict(n_timesteps=20_000, learning_rate=1e-3),
        "MountainCarContinuous-v0": dict(
            n_timesteps=50_000, learning_rate=3e-4, batch_size=512, buffer_size=50_000,
            learning_starts=0, gamma=0.9999, tau=0.01, ent_coef=0.1, train_freq=32,
            gradient_steps=32, use_sde=True,
            policy_kwargs=dict(log_std_init=-3.67, net_arch=[64, 64]),
        ),
    },
}
# fmt: on
