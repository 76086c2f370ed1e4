"""Runs Belay and its peers in turns on the same work, checks every result, and prints each peer's
time over Belay's: the median of the rounds, and the middle half of them."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import networks
from rows import LAVAPIPE_26, Row, handle_rows, tensor_rows
from workers import Contestant, Failure, Figures, ready, whole_process


@dataclass(frozen=True)
class Comparison:
    row: str
    peer: str
    belay_seconds: float
    peer_seconds: float
    ratio: float
    ratio_quartiles: tuple[float, float]
    target: float | None
    verdict: str | None
    belay_error: float
    peer_error: float


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9):
        if seconds >= size:
            break
    value = seconds / size
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def print_line(widths: list[int], *cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def print_heading(widths: list[int], *titles: str) -> None:
    print()
    print_line(widths, *titles)
    print_line(widths, *("-" * width for width in widths))


def take_turns(rounds: int, timers: list[Callable[[], float]]) -> list[list[float]]:
    """Each round starts with the next contestant, so that none always follows the same one."""
    times: list[list[float]] = [[] for _ in timers]
    for first in range(rounds):
        for turn in range(len(timers)):
            index = (first + turn) % len(timers)
            times[index].append(timers[index]())
    return times


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.comparisons: list[Comparison] = []
        self.models: dict[str, Figures] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def chosen(self, name: str) -> bool:
        return not self.options.rows or any(word in name for word in self.options.rows)

    def on_driver(self, contestant: Contestant, manifest: Path | None) -> Contestant:
        """It gets none of the caller's environment. The driver's shader cache is kept between runs,
        because ggml's shaders take long to compile."""
        cache = Path(os.environ["BELAY_TOOLS"], "bench-cache")
        cache.mkdir(exist_ok=True)
        variables = {"XDG_CACHE_HOME": str(cache), "NODEVICE_SELECT": "1"}
        if manifest:
            variables["VK_ICD_FILENAMES"] = str(manifest)
        return contestant.with_environment(**variables)

    def start_timer(
        self, row: Row, contestant: Contestant, manifest: Path | None
    ) -> tuple[Callable[[], float], float]:
        def with_caches() -> Contestant:
            cache = str(self.new_folder())
            return self.on_driver(contestant, manifest).with_environment(
                XDG_CACHE_HOME=cache, BELAY_CACHE_DIR=f"{cache}/belay"
            )

        warm = with_caches()
        error = whole_process(warm)["error"]
        return lambda: whole_process(warm if row.start == "warm" else with_caches())[
            "seconds"
        ], error

    def compare(self, name: str, row: Row, manifest: Path | None = None) -> None:
        timers, errors = [], []
        with ExitStack() as running:
            for contestant in [row.belay, *(peer.contestant for peer in row.peers)]:
                if row.start:
                    timer, error = self.start_timer(row, contestant, manifest)
                else:
                    if self.options.cpu_time:
                        contestant = contestant.with_environment(BENCH_CPU_TIME="1")
                    worker = running.enter_context(ready(self.on_driver(contestant, manifest)))
                    timer, error = worker.round, worker.figures["error"]
                timers.append(timer)
                errors.append(error)
            ours, *others = take_turns(self.options.rounds, timers)
        for peer, theirs, error in zip(row.peers, others, errors[1:]):
            low, ratio, high = statistics.quantiles(
                [their / our for their, our in zip(theirs, ours)], method="inclusive"
            )
            self.add_comparison(
                Comparison(
                    row=name,
                    peer=peer.contestant.name,
                    belay_seconds=statistics.median(ours),
                    peer_seconds=statistics.median(theirs),
                    ratio=ratio,
                    ratio_quartiles=(low, high),
                    target=peer.target,
                    verdict=peer.verdict(ratio),
                    belay_error=errors[0],
                    peer_error=error,
                )
            )

    def add_comparison(self, result: Comparison) -> None:
        widths = [24, 16, 7, 9, 5, 14, 11]
        if not self.comparisons:
            print_heading(widths, "Row", "Peer", "Belay", "Peer took", "Ratio", "Spread", "Target")
        self.comparisons.append(result)
        print_line(
            widths,
            result.row,
            result.peer,
            duration(result.belay_seconds),
            duration(result.peer_seconds),
            f"{result.ratio:.2f}",
            "{:.2f} to {:.2f}".format(*result.ratio_quartiles),
            f"{result.target:.2g}: {result.verdict}" if result.target else "",
        )

    def measure(self, name: str, contestant: Contestant, manifest: Path) -> None:
        widths = [29, 9, 15, 7, 8, 9, 9, 9]
        if not self.models:
            times = "To SPIR-V", "Driver compiles", "Run", "Finalize"
            print_heading(widths, "Model", *times, "Buffers", "Process", "Added")
        figures = networks.measure_model(self.on_driver(contestant, manifest))
        self.models[name] = figures
        print_line(
            widths,
            name,
            *(duration(figures[key]) for key in ("to_spirv", "driver_compile", "run", "finalize")),
            *(f"{figures[key + '_bytes'] / 2**20:.1f} MiB" for key in ("device", "peak", "added")),
        )

    def model_makers(self) -> Iterator[tuple[str, Callable[[Path], Contestant]]]:
        for name in networks.NETWORKS if self.options.networks else []:
            yield f"network/{name}", partial(networks.prepare_network, self.options.networks, name)
        for layers in networks.GROWTH_LAYERS:
            yield f"growth/{layers}-layers", partial(networks.prepare_chain, layers)

    def run(self, drivers: dict[str, Path]) -> None:
        for name, row in handle_rows():
            if self.chosen(name):
                self.compare(name, row)
        for driver, manifest in drivers.items():
            for work, tensor_row in tensor_rows(driver).items():
                if self.chosen(name := f"{work}/{driver}"):
                    self.compare(name, tensor_row.prepare(self.new_folder()), manifest)
        for model, prepare in self.model_makers():
            if chosen := [driver for driver in drivers if self.chosen(f"{model}/{driver}")]:
                contestant = prepare(self.new_folder())
                for driver in chosen:
                    self.measure(f"{model}/{driver}", contestant, drivers[driver])


def installed_drivers() -> dict[str, Path]:
    manifests = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"
    drivers = {
        "lavapipe": Path("/usr", manifests),
        LAVAPIPE_26: Path(os.environ["BELAY_TOOLS"], "lavapipe", manifests),
    }
    for name, path in drivers.items():
        if not path.exists():
            print(f"bench: leaving out {name}, as there is no {path}", file=sys.stderr)
    return {name: path for name, path in drivers.items() if path.exists()}


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    files = [*networks.NETWORKS.values(), networks.RELAY_REFERENCE]
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="WORD", help="run only the rows that have one in their name")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the figures here")
    add("--rounds", type=int, default=11, metavar="N", help="turns for each contestant (11)")
    add("--networks", type=existing, metavar="DIR", help=f"a folder with {', '.join(files)}")
    add(
        "--driver",
        type=existing,
        metavar="MANIFEST",
        help="a Vulkan driver to use in place of the two lavapipes",
    )
    add("--cpu-time", action="store_true", help="time rounds by processor time, on a busy machine")
    options = parser.parse_intermixed_args()
    if options.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    for file in files if options.networks else []:
        if not (options.networks / file).exists():
            parser.error(f"{options.networks} lacks {file}")
    return options


def main() -> None:
    options = parse_options()
    drivers = {options.driver.stem: options.driver} if options.driver else installed_drivers()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        try:
            bench.run(drivers)
        except Failure as failure:
            sys.exit(f"bench: {failure}")
    if not bench.comparisons and not bench.models:
        sys.exit(f"bench: no row has any of these in its name: {' '.join(options.rows)}")
    if options.json:
        report = {
            "clock": "processor" if options.cpu_time else "wall",
            "comparisons": [asdict(comparison) for comparison in bench.comparisons],
            "models": bench.models,
        }
        with options.json as file:
            print(json.dumps(report, indent=2), file=file)


if __name__ == "__main__":
    main()
