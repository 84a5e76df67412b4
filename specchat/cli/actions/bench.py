"""`specchat bench`, and its tables."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from specchat.api.llm import LLM
from specchat.bench.benchmark import Benchmark, run_benchmark
from specchat.bench.cases import own_cases, read_cases
from specchat.bench.figures import Figures, Spread
from specchat.bench.runs import Mode
from specchat.bench.verdict import verdict
from specchat.errors import UsageError
from specchat.reporting import size_text
from specchat.settings.options import Settings
from specchat.terminal.output import TerminalReporter, print_json
from specchat.terminal.tables import print_lines, print_table


def bench(
    settings: Settings,
    drafts: Sequence[str],
    prompts: Path | None,
    repeats: int,
    reuse_prompt: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot must end in .png, .svg or .pdf, not {plot.name!r}.")
    cases = (
        read_cases(prompts, settings.encoding, TerminalReporter().notice)
        if prompts
        else own_cases()
    )
    drafts = [name for given in drafts for name in given.split(",")] or [settings.draft]
    with LLM.open(replace(settings, draft="none"), TerminalReporter()) as llm:
        result = run_benchmark(
            llm, settings, cases, drafts, repeats, plot is not None, reuse_prompt
        )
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
