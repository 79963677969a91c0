"""What a program that XLA has compiled for a GPU would do, read from its text.

This is a model. It knows nothing of the cache, of threads that wait, or of the choices that autotuning
makes on a real card.
"""

import dataclasses
import math
import re
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{")
_INSTRUCTION = re.compile(
    r" +(?:ROOT )?%(?P<name>\S+) = (?P<type>.*?) (?P<operation>[a-z][a-z0-9-]*)"
    r"\((?P<operands>.*?)\)(?P<rest>,.*)?"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+))\[(?P<shape>[\d,]*)\]")
_LAUNCHED = {"fusion", "custom-call", "fft", "copy", "sort", "scatter"}
_NO_ARITHMETIC = {
    *(
        "parameter",
        "constant",
        "iota",
        "tuple",
        "get-tuple-element",
        "bitcast",
        "reshape",
        "broadcast",
        "copy",
    ),
    *(
        "slice",
        "dynamic-slice",
        "dynamic-update-slice",
        "gather",
        "concatenate",
        "pad",
        "transpose",
        "reverse",
    ),
    *("real", "imag", "complex"),
}
_SPECIAL = {"divide", "sqrt", "rsqrt", "exponential", "log", "sine", "cosine", "tanh", "power", "atan2"}
_SPECIAL |= {"exponential-minus-one", "log-plus-one", "logistic"}
SPECIAL_COST = 8
"""An H100 has one unit for those functions to eight for sums and products."""


@dataclasses.dataclass(frozen=True)
class Work:
    launches: int = 0
    bytes: int = 0
    """Of every kernel's operands and results."""
    operations: float = 0
    """Sums, products, comparisons and conversions, of indices too. Convolutions are left out."""
    host_waits: int = 0
    """Branches and loops of unknown length, for which the host must read a value back."""
    scatters: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(sum, zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Work":
        return Work(*(times * count for count in dataclasses.astuple(self)))


class _Instruction(NamedTuple):
    name: str
    type: str
    operation: str
    operands: list[str]
    rest: str

    @property
    def shapes(self) -> list[list[int]]:
        return [
            [int(side) for side in re.findall(r"\d+", each["shape"])] for each in _ARRAY.finditer(self.type)
        ]

    @property
    def size(self) -> int:
        return max(map(math.prod, self.shapes), default=0)

    @property
    def bytes(self) -> int:
        widths = (int(each["bits"] or 8) // 8 for each in _ARRAY.finditer(self.type))
        return sum(width * math.prod(shape) for width, shape in zip(widths, self.shapes, strict=True))

    def find(self, pattern: str) -> str | None:
        return match[1] if (match := re.search(pattern, self.rest)) else None


def work_of(text: str) -> Work:
    """From `jax.jit(function).lower(...).compile().as_text()`."""
    computations: dict[str, dict[str, _Instruction]] = {}
    for line in text.splitlines():
        if header := _HEADER.fullmatch(line):
            body = computations["main" if header["entry"] else header["name"]] = {}
        elif found := _INSTRUCTION.fullmatch(line):
            operands = re.findall(r"%([\w.-]+)", found["operands"])
            parts = found["name"], found["type"], found["operation"], operands, found["rest"] or ""
            body[found["name"]] = _Instruction(*parts)

    def called(instruction: _Instruction, role: str) -> dict[str, _Instruction]:
        return computations[instruction.find(rf"{role}=%([\w.-]+)") or ""]

    def run(body: dict[str, _Instruction]) -> Work:
        total = Work()
        for step in body.values():
            if step.operation == "while":
                trips = step.find(r'"known_trip_count":\{"n":"(\d+)"')
                total += run(called(step, "body")) * int(trips or 1) + Work(host_waits=trips is None)
            elif step.operation == "conditional":
                sides = re.findall(r"%([\w.-]+)", step.find(r"branch_computations=\{(.*?)\}") or "")
                dearest = max((run(computations[side]) for side in sides), key=lambda side: side.bytes)
                total += dearest + Work(host_waits=1)
            elif step.operation == "call":
                total += run(called(step, "to_apply"))
            elif step.operation in _LAUNCHED:
                inside = called(step, "calls") if step.operation == "fusion" else {}
                operations = _fused_operations(inside) if inside else _library_operations(step, body)
                scatters = sum(each.operation == "scatter" for each in [step, *inside.values()])
                total += Work(1, _bytes_moved(step, body), operations, scatters=scatters)
        return total

    return run(computations["main"])


def _bytes_moved(kernel: _Instruction, body: dict[str, _Instruction]) -> int:
    """XLA names a fusion after what it does, which shows whether it touches only part of an operand."""
    operands, name = sorted(body[each].bytes for each in kernel.operands), kernel.name.replace("-", "_")
    if "dynamic_update_slice" in name:  # The largest operand is updated in place.
        return sum(operands[:-1]) + max(operands[:-1], default=0)
    if "slice" in name or "gather" in name:
        operands = [min(each, kernel.bytes) for each in operands]
    return kernel.bytes + sum(operands)


def _fused_operations(fusion: dict[str, _Instruction]) -> float:
    """Nothing is stored inside a fusion, so a value is computed again for each use after a broadcast."""
    uses, total = {name: step.size for name, step in fusion.items()}, 0.0
    for step in reversed(fusion.values()):
        repeats = uses[step.name] / max(step.size, 1)
        for name in step.operands:
            if step.operation in ("gather", "concatenate", "pad", "reduce", "dot", "scatter", "tuple"):
                uses[name] = max(uses[name], round(repeats * fusion[name].size))
            else:
                uses[name] = max(uses[name], uses[step.name])
        if step.operation in _NO_ARITHMETIC:
            continue
        count = uses[step.name]
        if step.operation in ("reduce", "scatter"):
            count = max(uses[name] for name in step.operands)
        elif step.operation == "dot":
            count = _library_operations(step, fusion)
        if step.operation in _SPECIAL:
            count *= SPECIAL_COST
        total += count * ((6 if step.operation == "multiply" else 2) if step.type.startswith("c64") else 1)
    return total


def _library_operations(kernel: _Instruction, body: dict[str, _Instruction]) -> float:
    """Of an FFT or a matrix product."""
    if lengths := kernel.find(r"fft_length=\{([\d,]+)\}"):
        return 5 * kernel.size * math.log2(math.prod(map(int, lengths.split(","))))
    if axes := kernel.find(r'lhs_contracting_dim\w+"?[=:][{\[](.*?)[}\]]'):
        shape = body[kernel.operands[0]].shapes[0]
        terms = math.prod(shape[int(axis)] for axis in re.findall(r"\d+", axes))
        return (8 if "c64" in kernel.type else 2) * math.prod(kernel.shapes[0]) * terms
    return 0
