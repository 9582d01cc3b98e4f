"""Records what an environment renders, as an MP4 file. It needs klrl's `video` extra."""

import shutil
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from klrl._checks import as_real
from klrl._files import atomic_write
from klrl.cli.environments import make_env
from klrl.envs.adapter import Env

_MODE = "rgb_array"
_DEFAULT_FPS = 30


class RenderError(ValueError):
    """An environment's frames cannot be recorded."""


@contextmanager
def recording_video(env_id: str, arguments: Mapping[str, Any], path: Path) -> Iterator[Env]:
    """An environment that records a frame at each reset and step. `path` is written at the end."""
    with make_env(env_id, arguments) as env:
        if _MODE not in env.metadata.get("render_modes", ()):
            raise ValueError(
                f"--video needs an environment with the render mode {_MODE!r}, and {env_id} has "
                "none such; --plot works with any"
            )
    try:
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise ValueError("--video needs klrl's 'video' extra; install it") from None
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        with closing(
            _VideoRecorder(make_env(env_id, {**arguments, "render_mode": _MODE}), draft)
        ) as env:
            yield env
        _require_frames(draft, env.frame_count)
        with draft.open("rb") as source, atomic_write(path) as target:
            shutil.copyfileobj(source, target)


def _require_frames(path: Path, count: int) -> None:
    """The encoder does not report how ffmpeg ended, so this reads the file back."""
    from imageio_ffmpeg import count_frames_and_secs

    try:
        found = count_frames_and_secs(path)[0]
    except RuntimeError:
        found = 0
    if found != count:
        raise RenderError(f"--video failed: ffmpeg wrote {found} readable frames of {count}")


class _VideoRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Frames go straight to the encoder, so that a long episode takes no memory."""

    def __init__(self, env: Env, path: Path) -> None:
        super().__init__(env)
        self._path, self._shape = path, (0, 0, 0)
        self._encoder: Generator[None, Any, None] | None = None
        self.frame_count = 0

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._write_frame()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._write_frame()
        return result

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
        super().close()

    def _write_frame(self) -> None:
        frame = np.asarray(self.env.render())
        is_image = frame.dtype == np.uint8 and frame.shape[2:] == (3,)
        if not is_image or (self._encoder and frame.shape != self._shape):
            raise RenderError(
                "--video needs render() to return uint8 arrays of one shape, height × width × 3, "
                f"got {frame.dtype} of shape {frame.shape}"
            )
        # The codec needs an even height and width.
        even = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
        try:
            self._encoder = self._encoder or self._start_encoder(even.shape[1::-1])
            self._encoder.send(np.ascontiguousarray(even))
        except (OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise RenderError(f"--video failed: ffmpeg took no more frames: {cause}") from None
        self._shape = frame.shape
        self.frame_count += 1

    def _start_encoder(self, size: tuple[int, ...]) -> Generator[None, Any, None]:
        from imageio_ffmpeg import write_frames

        given = self.metadata.get("render_fps") or _DEFAULT_FPS
        try:
            fps = as_real(given, "render_fps", positive=True)
        except (TypeError, ValueError) as error:
            raise RenderError(f"--video cannot use the environment's metadata: {error}") from None
        encoder: Generator[None, Any, None] = write_frames(
            self._path, size, fps=fps, macro_block_size=2
        )
        encoder.send(None)
        return encoder
