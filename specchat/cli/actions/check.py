"""`specchat models check`, and its table."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from specchat.api.instruments import Instruments
from specchat.api.llm import LLM
from specchat.bench.check import Finding, advice, check_drafts
from specchat.settings.options import Settings
from specchat.terminal.output import TerminalReporter, print_json
from specchat.terminal.tables import print_lines, print_table


def check(settings: Settings, drafts: Sequence[str], as_json: bool) -> None:
    with LLM.open(replace(settings, draft="none"), TerminalReporter()) as llm:
        if as_json:
            findings = check_drafts(llm, settings, drafts)
            print_json({"target": llm.name, "drafts": [asdict(finding) for finding in findings]})
            return
        findings = check_drafts(llm, settings, drafts, _print_verdict)
    print_lines(
        "",
        f"{llm.weights_name} ({Instruments(llm).setup}). "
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
