"""Times a peer copy of 1 GiB between two instances of one card, alone and beside other work."""

import statistics
import time
from collections.abc import Callable

import torch
from binding import Device


def main() -> None:
    source, target = Device("cuda:0"), Device("cuda:0")
    large = source.from_dlpack(torch.ones(1 << 28, device="cuda"))
    square = target.from_dlpack(torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16))
    stream = torch.cuda.ExternalStream(target.stream)

    def copy() -> object:
        return large.to(target)

    def spin() -> None:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(1_200_000)

    def matmuls() -> object:
        return [square.apply("matmul") for _ in range(3)]

    def microseconds(*steps: Callable[[], object]) -> float:
        times = []
        for _ in range(25):
            start = time.perf_counter()
            results = [step() for step in steps]
            source.sync()
            target.sync()
            times.append(time.perf_counter() - start)
            del results
        return statistics.median(times[5:]) * 1e6

    alone = microseconds(copy)
    print(f"{torch.cuda.get_device_name()}: the copy takes {alone:.0f} µs")
    for name, work in [("a kernel of one thread", spin), ("three matmuls", matmuls)]:
        own, both = microseconds(work), microseconds(copy, work)
        share = both / (alone + own)
        print(f"{name}: {own:.0f} µs alone, {both:.0f} µs with the copy, {share:.2f} of their sum")


if __name__ == "__main__":
    main()
