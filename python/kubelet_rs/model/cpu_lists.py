"""Sets of CPUs or NUMA nodes, as the kernel writes them: `0-3,8`."""

import re
from collections.abc import Iterable


def cpu_list(text: str) -> set[int]:
    """Raises ValueError."""
    cpus: set[int] = set()
    for part in filter(None, text.split(",")):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f'"{text}" is not a list of CPUs such as 0-3,8')
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return cpus


def format_list(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
