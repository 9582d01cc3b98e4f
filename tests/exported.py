"""Runs exported files: C through a compiler and ctypes, and ONNX in ONNX Runtime."""

import ctypes
import itertools
import re
import subprocess

import numpy as np
import onnx
import onnxruntime

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
_numbers = itertools.count()


class CompiledPolicy:
    def __init__(self, path):
        library = path.absolute().with_name(
            f"{next(_numbers)}.so"
        )  # a loaded name is not read again
        subprocess.run(
            ["cc", "-std=c99", *STRICT, "-O1", "-shared", "-fPIC", path, "-o", library, "-lm"],
            check=True,
        )
        subprocess.run(["c++", "-x", "c++", *STRICT, "-fsyntax-only", path], check=True)
        self.description = path.read_text()
        sizes = dict(re.findall(r"#define KLRL_(\w+) (\d+)", self.description))
        self.memory_size, self._action_size = int(sizes["MEMORY"]), int(sizes["ACTION"])
        self._library = ctypes.CDLL(str(library))

    def __call__(self, memory, observation, legal=None):
        """The action, and the next memory."""
        memory, action = np.array(memory, float), np.empty(self._action_size)
        arrays = [memory, np.array(observation, float), action]
        if legal is None:
            self._library.klrl_act(*(each.ctypes for each in arrays))
        else:
            arrays.insert(2, np.array(legal, np.uint8))
            self._library.klrl_act_masked(*(each.ctypes for each in arrays))
        return action, memory


class OnnxPolicy:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.description = self.session.get_modelmeta().description
        self.memory_size = self.session.get_inputs()[1].shape[1]

    def __call__(self, memory, observation, legal=None):
        inputs = {
            "memory": np.array([memory], float),
            "observation": np.array([observation], float),
        }
        if legal is not None:
            inputs["legal"] = np.array([legal], bool)
        action, memory = self.session.run(["action", "next_memory"], inputs)
        return action[0], memory[0]


def open_exported(path):
    return CompiledPolicy(path) if path.suffix == ".c" else OnnxPolicy(path)
