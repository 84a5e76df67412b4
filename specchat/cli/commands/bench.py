"""`specchat bench`"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from specchat.bench.benchmark import Benchmark, run_benchmark
from specchat.bench.cases import own_cases, read_cases
from specchat.bench.figures import Figures, Spread
from specchat.bench.runs import Mode, own_scheduler
from specchat.bench.verdict import verdict
from specchat.cli.options import AsJson, with_settings
from specchat.errors import UsageError
from specchat.reporting import size_text
from specchat.settings.options import INPUT, PAIR, SAMPLING, Settings
from specchat.terminal.output import TerminalReporter, print_json
from specchat.terminal.tables import print_lines, print_table


@with_settings(PAIR, SAMPLING, INPUT, without=("draft",))
def bench(
    settings: Settings,
    drafts: Annotated[
        list[str] | None,
        typer.Option(
            "--draft",
            metavar="DRAFT",
            help="A draft to set against plain decoding. May be repeated. Default: auto.",
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Your own prompts: lines of text, or JSON lines such as Spec-Bench's.",
        ),
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="Runs of each prompt.")] = 1,
    reuse_prompt: Annotated[
        bool,
        typer.Option(
            "--reuse-prompt", help="Read each prompt once: quicker, with no time to first token."
        ),
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also try fixed draft lengths, and draw them: .png, .svg or .pdf."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot must end in .png, .svg or .pdf, not {plot.name!r}.")
    reporter = TerminalReporter()
    cases = read_cases(prompts, settings.encoding, reporter.notice) if prompts else own_cases()
    drafts = [name for given in drafts or () for name in given.split(",")] or [settings.draft]
    with own_scheduler(settings, reporter) as scheduler:
        how = repeats, plot is not None, reuse_prompt
        result = run_benchmark(scheduler, settings, reporter, cases, drafts, *how)
    if as_json:
        print_json(asdict(result))
    else:
        _print_benchmark(result)
    if plot:
        from specchat.bench.plot import draw

        sys.stdout.flush()
        draw(result, plot)


def _print_benchmark(result: Benchmark) -> None:
    def labels(row: Figures) -> tuple[str, str]:
        return row.kind if row.draft == "none" else "", Mode(row.draft, row.draft_length).label

    print_lines(f"{result.model} ({result.setup}) on {result.processor}", result.method, "")
    print_table(
        ("work", "draft", "tokens/s", "speed-up", "accepted", "tokens\n/pass", "same\ntext"),
        [
            (
                *labels(row),
                _spread(row.tokens_per_s, ".1f"),
                "" if row.draft == "none" else _spread(row.speedup, ".2f"),
                "" if row.acceptance is None else f"{row.acceptance:.0%}",
                f"{row.tokens_per_pass:.2f}",
                f"{row.same_as_plain}/{row.replies}",
            )
            for row in result.results
        ],
    )
    print_lines("")
    print_table(
        (
            "work",
            "draft",
            "first\ntoken",
            "between tokens\nmedian, 95th",
            "time\ndrafting",
            "extra\nmemory",
            "extra\nprocessor",
        ),
        [
            (
                *labels(row),
                "" if row.ttft_s is None else f"{row.ttft_s:.2f} s",
                f"{1e3 * row.gap_median_s:.0f}, {1e3 * row.gap_p95_s:.0f} ms",
                *(
                    ("", "", "")
                    if row.draft == "none"
                    else (
                        f"{row.draft_share:.0%}",
                        size_text(row.extra_memory_bytes),
                        f"{row.extra_processor_share:+.0%}",
                    )
                ),
            )
            for row in result.results
        ],
    )
    print_lines("", f"Verdict: {verdict(result.results)}")


def _spread(spread: Spread, layout: str) -> str:
    return f"{spread.mean:{layout}} ({spread.low:{layout}}-{spread.high:{layout}})"
