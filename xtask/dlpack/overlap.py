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
    streams = {device: torch.cuda.ExternalStream(device.stream) for device in (source, target)}

    def copy() -> object:
        return large.to(target)

    def spin(device: Device = target, cycles: int = 1_200_000) -> None:
        with torch.cuda.stream(streams[device]):
            torch.cuda._sleep(cycles)

    def late_copy() -> object:
        """The source holds the copy up, so that the other work is running when it starts."""
        spin(source, 200_000)
        return copy()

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
        own = microseconds(work)
        print(f"{name}: {own:.0f} µs alone")
        for first, send in [("the copy", copy), ("the work", late_copy)]:
            both = microseconds(send, work)
            print(
                f"  if {first} starts first: {both:.0f} µs, {both / (alone + own):.2f} of the sum"
            )


if __name__ == "__main__":
    main()
