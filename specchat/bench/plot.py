"""Draws speed-up against draft length, beside the measured cost of a pass."""

from pathlib import Path

from matplotlib.figure import Figure

from specchat.bench.benchmark import Benchmark
from specchat.bench.figures import ALL
from specchat.storage.atomic import replacing


def draw(benchmark: Benchmark, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(
        f"{benchmark.model} ({benchmark.setup}) on {benchmark.processor}",
        fontsize=10,
        parse_math=False,
    )
    speed, cost = figure.subplots(1, 2)

    draft = next((row.draft for row in benchmark.results if row.draft_length), None)
    rows = [row for row in benchmark.results if row.draft == draft and row.kind != ALL]
    lengths = sorted({row.draft_length for row in rows if row.draft_length})
    auto_at = max(lengths, default=0) + 1.5
    for index, kind in enumerate(dict.fromkeys(row.kind for row in rows)):
        means = {row.draft_length: row.speedup.mean for row in rows if row.kind == kind}
        label = kind.replace("$", r"\$")
        speed.plot(lengths, [means[n] for n in lengths], "o-", color=f"C{index}", label=label)
        speed.plot([auto_at], [means[None]], "*", color=f"C{index}", markersize=13)
    speed.axhline(1, color="grey", linewidth=1, linestyle="--")
    speed.set_xticks([*lengths, auto_at], [*map(str, lengths), "auto"])
    speed.set(xlabel="Draft length", ylabel="Speed-up over plain decoding")
    if rows:
        speed.legend(frameon=False)

    widths = list(benchmark.pass_s)
    cost.plot(
        widths, [benchmark.pass_s[n] / benchmark.pass_s[1] for n in widths], "o-", color="black"
    )
    cost.set_xticks([n for n in widths if n == 1 or n % 4 == 0])
    cost.set(
        xlabel="Tokens in a pass",
        ylabel=f"Cost, in plain passes of {1e3 * benchmark.pass_s[1]:.0f} ms",
    )
    cost.set_ylim(bottom=0)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=110)
