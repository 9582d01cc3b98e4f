"""The built-in environments. Importing this registers them with Gymnasium as `klrl/Name-v0`."""

import gymnasium

for _name, _entry_point, _steps in [
    ("SpringMass", "spring_mass:SpringMassEnv", 50),
    ("Pendulum", "pendulum:PendulumEnv", 200),
    ("CartPoleSwingUp", "cart_pole_swing_up:CartPoleSwingUpEnv", 200),
    ("Hovercraft", "hovercraft:HovercraftEnv", 100),
    ("Arm", "arm:Arm", 100),
    ("Drone", "drone:Drone", 100),
    ("Tank", "tank:Tank", 200),
    ("MountainCar", "mountain_car:MountainCarEnv", 1000),
    ("Sailboat", "sailboat:SailboatEnv", 1000),
    ("CaptureGo", "capture_go:CaptureGoEnv", 100),
]:
    gymnasium.register(
        f"klrl/{_name}-v0", entry_point=f"klrl.envs.{_entry_point}", max_episode_steps=_steps
    )
