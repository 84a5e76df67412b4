"""`specchat models check`"""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from specchat.bench.check import Finding, advice, check_drafts
from specchat.bench.runs import own_scheduler
from specchat.cli.options import AsJson, with_settings
from specchat.settings.options import PAIR, Settings
from specchat.terminal.output import TerminalReporter, print_json
from specchat.terminal.tables import print_lines, print_table


@with_settings(PAIR, "max_tokens", without=("model", "draft", "draft_length", "lookup"))
def check(
    settings: Settings,
    target: Annotated[str, typer.Argument(metavar="TARGET")],
    drafts: Annotated[
        list[str] | None, typer.Argument(metavar="[DRAFT]...", help="Default: all those at hand.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find out which draft suits a target, by trying them."""
    settings, reporter = replace(settings, model=target), TerminalReporter()
    with own_scheduler(settings, reporter) as scheduler:
        found = (lambda _: None) if as_json else _print_verdict
        findings = check_drafts(scheduler, settings, reporter, drafts or (), found)
    if as_json:
        print_json({"target": target, "drafts": [asdict(finding) for finding in findings]})
        return
    print_lines(
        "",
        f"{scheduler.pair.weights.name} ({scheduler.pair.target.setup}). "
        "Each draft alone, and auto with lookup, on one short greedy reply for each kind, "
        "timed three times.",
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
        "Size and step time are shares of the target's. Speed is the median, over its range.",
        *filter(None, [advice(findings)]),
    )


def _print_verdict(finding: Finding) -> None:
    print_lines(
        f"{finding.draft}, {finding.mean_speedup:.2f}×: {finding.verdict}",
        f"  Vocabularies: {finding.vocabulary}.",
    )


def _outcome(finding: Finding, kind: str) -> str:
    if kind not in finding.speedup:
        return "-"
    low, high = finding.speedup_range[kind]
    return f"{finding.acceptance[kind]:.0%}, {finding.speedup[kind]:.2f}×\n({low:.2f}-{high:.2f})"
