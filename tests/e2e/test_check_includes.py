"""`.ci/check-includes` passes a small sound tree, and names each fault that is planted in it."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / ".ci" / "check-includes"
SOUND = {
    "lockstep/engine.h": ["<string>"],
    "base/error.h": ['"lockstep/engine.h"'],
    "base/thread_pool.h": ['"base/error.h"'],
    "formats/fp4.h": [],
    "kernels/kernels.h": ['"formats/fp4.h"'],
    "kernels/avx2/vectors.h": ['"kernels/kernels.h"'],
    "kernels/neon/vectors.h": [],
    "checkpoint/config.h": [],
    "checkpoint/checkpoint.h": ['"checkpoint/config.h"'],
    "checkpoint/checkpoint.cc": ['"checkpoint/checkpoint.h"', '"kernels/kernels.h"'],
    "checkpoint/stored.h": [],
    "engram/hash.h": ['"checkpoint/stored.h"'],
    "cache/pages.h": [],
    "parallel/group.h": [],
    "parallel/mpi/calls.h": ["<mpi.h>", '"parallel/group.h"'],
    "backend/backend.h": ['"checkpoint/checkpoint.h"', '"cache/pages.h"'],
    "backend/experts/store.h": ['"kernels/kernels.h"'],
    "backend/cpu/cpu.h": ['"backend/experts/store.h"', '"base/thread_pool.h"'],
    "model/v4/layer.cc": ['"backend/backend.h"', '"model/model.h"'],
    "model/model.h": ['"base/error.h"'],
    "model/v41/stage.h": ['"engram/hash.h"'],
    "engine/core.h": ['"model/model.h"', '"backend/cpu/cpu.h"'],
    "engine/api/overflow.h": [],
    "diagnostics/bench/bench.h": ['"engine/core.h"'],
    "server/http/socket.h": ['"engine/api/overflow.h"'],
}
THROUGH_CONFIG = (
    "model/v4/layer.cc -> backend/backend.h -> checkpoint/checkpoint.h -> checkpoint/config.h -> "
)


def check(root, tree):
    for name, includes in tree.items():
        path = root / ("include" if name.startswith("lockstep/") else "src") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"#include {each}\n" for each in includes))
    return subprocess.run([CHECK, root], capture_output=True, text=True)


def test_a_sound_tree_passes(tmp_path):
    done = check(tmp_path, SOUND)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_empty_tree_fails(tmp_path):
    assert check(tmp_path, {}).returncode == 1


@pytest.mark.parametrize(
    ("file", "include", "complaint"),
    [
        ("lockstep/engine.h", '"base/error.h"', "may include only from: lockstep\n"),
        ("cache/pages.h", '"checkpoint/config.h"', "cache/pages.h includes checkpoint/config.h"),
        ("cache/pages.h", "<model/model.h>", "cache/pages.h includes model/model.h"),
        ("cache/pages.h", '"../model/model.h"', "by its path under src/"),
        ("engram/hash.h", '"model/model.h"', "engram/hash.h includes model/model.h"),
        ("kernels/neon/vectors.h", '"kernels/avx2/vectors.h"', "includes kernels/avx2/vectors.h"),
        ("parallel/group.h", '"parallel/mpi/calls.h"', "group.h includes parallel/mpi/calls.h"),
        ("backend/experts/store.h", '"backend/cpu/cpu.h"', "store.h includes backend/cpu/cpu.h"),
        ("backend/cpu/cpu.h", '"model/model.h"', "cpu.h includes model/model.h"),
        ("engine/core.h", '"diagnostics/bench/bench.h"', "core.h includes diagnostics/"),
        ("engine/core.h", "<mpi.h>", "Only parallel/mpi may"),
        ("server/http/socket.h", '"engine/core.h"', "socket.h includes engine/core.h"),
        ("backend/metal/metal.h", "<string>", "has no row"),
        ("models/model.h", "<string>", "has no row"),
        ("model/model.h", '"backend/cpu/cpu.h"', "must not reach backend/cpu/cpu.h"),
        ("model/model.h", '"backend/experts/store.h"', "must not reach backend/experts/store.h"),
        ("model/v41/engram.cc", '"base/thread_pool.h"', "must not reach base/thread_pool.h"),
        ("checkpoint/config.h", '"base/thread_pool.h"', THROUGH_CONFIG + "base/thread_pool.h"),
        ("checkpoint/config.h", '"kernels/kernels.h"', THROUGH_CONFIG + "kernels/kernels.h"),
    ],
)
def test_a_planted_include_is_named(tmp_path, file, include, complaint):
    done = check(tmp_path, SOUND | {file: [*SOUND.get(file, []), include]})
    assert done.returncode == 1
    assert complaint in done.stderr
