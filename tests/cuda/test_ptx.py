"""What LLVM and NVIDIA's assembler make of the kernels. Neither needs a GPU."""

import contextlib
import random
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import fuseir
from benchmarks.workloads import WORKLOADS
from fuseir.errors import FuseIRError
from fuseir.ir.convention import Convention
from fuseir.ir.core import Family
from fuseir.ir.cuda_frame import Need, specialised
from fuseir.ir.sizes import symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import OPS
from fuseir.ops.graph import Graph
from fuseir.pipeline import Compilation, Options
from fuseir.runtime import objects
from tests.fuzz import programs

PTXAS = next(Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/ptxas"), None) or shutil.which("ptxas")


def assemble(ptx, folder):
    if not PTXAS:
        pytest.skip("NVIDIA has no ptxas for this system")
    (folder / "kernel.ptx").write_text(ptx)
    command = [PTXAS, "-v", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_spills_nothing(name, tmp_path):
    workload = WORKLOADS[name]
    report = fuseir.explain(fuseir.jit(workload.fn, device="cuda"), *workload.make(np.random.default_rng(0), 1 << 16))
    (segment,) = report._segments
    for variant in (0, sum(Need)):
        ptx = objects.ptx(specialised(segment.compilation.code.device.llvm, variant), segment.compilation.target)
        assert set(re.findall(r"(\d+) bytes spill", assemble(ptx, tmp_path))) == {"0"}


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.I8, DType.U64, DType.F16, DType.F32, DType.F64, DType.C64])
def test_every_op_is_plain_ptx(dtype):
    """LLVM ends the process at an intrinsic that it cannot lower, and silently approximates some others."""
    graph, results = Graph(), []
    params = [graph.parameter(TensorType(dtype, (symbol("N"),))) for _ in range(3)]
    for op in (op for op in OPS.values() if op.family is Family.ELEMENTWISE):
        for attrs in [{"dtype": each} for each in DType] if "dtype" in op.attributes else [{}]:
            try:
                results += graph.emit(op, params[: op.arity], attrs)
            except FuseIRError:
                continue
    function = graph.finish("all", results)
    ptx = Compilation(function, Convention.of(function), Options(device="cuda")).asm
    assert len(results) > 20
    assert not re.search(r"\.extern \.func|\.approx|\.ftz|(add|sub|mul)\.f(32|64)", ptx)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_assembles(seed, tmp_path):
    case = programs.random_case(random.Random(seed))
    compilation = Compilation(case.function, case.convention, Options(device="cuda"))
    with contextlib.suppress(fuseir.UnsupportedError):
        for kernel in compilation.code.device.kernels:
            ptx = objects.ptx(specialised(kernel, sum(Need) * (seed % 2)), compilation.target)
            assert "Compiling entry function" in assemble(ptx, tmp_path)
