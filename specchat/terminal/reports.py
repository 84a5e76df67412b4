"""Runs `bench` and `models check`, and prints what they measured."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from specchat.errors import UsageError
from specchat.models.pair import Pair
from specchat.models.reporting import size_text
from specchat.tasks.bench.benchmark import Benchmark, run_benchmark
from specchat.tasks.bench.cases import own_cases, read_cases
from specchat.tasks.bench.check import Finding, check_drafts
from specchat.tasks.bench.figures import Figures, Spread
from specchat.tasks.bench.runs import Mode
from specchat.tasks.settings import Settings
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
    with Pair(replace(settings, draft="none").choice(), TerminalReporter()) as pair:
        result = run_benchmark(
            pair, settings, cases, drafts, repeats, plot is not None, reuse_prompt
        )
    if as_json:
        print_json(asdict(result))
    else:
        _print_benchmark(result)
    if plot:
        from specchat.tasks.bench.plot import draw

        sys.stdout.flush()
        draw(result, plot)


def check(settings: Settings, drafts: Sequence[str], as_json: bool) -> None:
    with Pair(replace(settings, draft="none").choice(), TerminalReporter()) as pair:
        findings = check_drafts(pair, settings, drafts)
    if as_json:
        print_json({"target": pair.name, "drafts": [asdict(finding) for finding in findings]})
        return
    print_lines(
        f"{pair.weights.name} ({pair.target.setup}). "
        "Each draft alone, on one short greedy reply for each kind, timed three times.",
        "",
    )
    kinds = list(findings[0].speedup)
    print_table(
        ("draft", "size", "step", *(f"{kind}\naccepted, speed" for kind in kinds)),
        [
            (
                f.draft,
                f"{f.size_ratio:.0%}",
                f"{f.step_ratio:.0%}",
                *(_outcome(f, kind) for kind in kinds),
            )
            for f in findings
        ],
    )
    print_lines(
        "Size and step time are shares of the target's. Speed is the median, over its range.", ""
    )
    for finding in findings:
        print_lines(f"{finding.draft}: {finding.verdict}", f"  Vocabularies: {finding.vocabulary}.")


def _outcome(finding: Finding, kind: str) -> str:
    if kind not in finding.speedup:
        return "-"
    low, high = finding.speedup_range[kind]
    return f"{finding.acceptance[kind]:.0%}, {finding.speedup[kind]:.2f}×\n({low:.2f}-{high:.2f})"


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


def _spread(spread: Spread, layout: str) -> str:
    return f"{spread.mean:{layout}} ({spread.low:{layout}}-{spread.high:{layout}})"
