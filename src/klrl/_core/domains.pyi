from .envs import Environment

class MountainCar(Environment):
    def __init__(self, force: float, gravity: float) -> None: ...

class Sailboat(Environment):
    def __init__(self, no_go_angle: float, gust: float, thrust_cost: float) -> None: ...

class CaptureGo(Environment):
    def __init__(self, tactical: bool) -> None: ...
