"""Runs a program for a GPU on arrays that have, on the device, the very layout that they have here."""

import os

from numpy.lib.array_utils import byte_bounds

from fuseir.ir.types import DType
from fuseir.runtime.cuda.devices import device_of
from fuseir.runtime.cuda.driver import current_driver
from fuseir.runtime.cuda.libraries import proxy_at
from fuseir.runtime.program import view_of


class DeviceHeap:
    """Takes the place of `CheckedHeap`. The simulator fences and poisons its memory, so only leaks are left."""

    def __init__(self):
        self.driver = current_driver()
        self.device = device_of(self.driver, 0)
        self.faults = []

    def settle(self, results):
        faults, self.faults = self.faults, []
        return faults

    def resident(self, program):
        def call(*arguments):
            if self.driver.simulator:  # each program runs twice for each size, so it meets both orders
                is_backwards = os.environ["FUSEIR_CUDA_SIMULATOR"] == "backwards"
                os.environ["FUSEIR_CUDA_SIMULATOR"] = "1" if is_backwards else "backwards"
            with self.device:
                return self._call(program, list(arguments), self.device.stream(0))

        return call

    def _call(self, program, arguments, stream):
        program.module(stream)
        before, spans = self._live(), []
        for at in program.arrays:
            array = arguments[at]
            low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
            span = view_of(low, DType.U8, [high - low], [1], writeable=True)
            # As misaligned as it is here.
            spans.append((span, block := stream.allocate(span.size + low % 16), block + low % 16))
            stream.upload(spans[-1][2], span)
            arguments[at] = proxy_at(spans[-1][2] + array.ctypes.data - low, array.shape, array.dtype, array.strides)
        try:
            return program.run(arguments, (), None, 0)
        finally:
            for span, block, start in spans:
                stream.download(span, start)
                stream.free(block)
            self.faults += [f"leaked {count} blocks"] if (count := self._live() - before) else []

    def _live(self):
        self.driver.call("cuCtxSynchronize")
        return len(self.driver.simulator.allocations) if self.driver.simulator else 0
