"""`/compare`: runs a reply again with no draft, and compares the times and the texts."""

from dataclasses import replace
from os.path import commonprefix

from specchat.api.stream import Stream
from specchat.errors import UserError
from specchat.terminal.display import show
from specchat.terminal.output import say


def compare(last: Stream) -> None:
    if not (drafted := last.tally).tokens_per_s:
        raise UserError("The last reply was too short to time. Ask for a longer one.")
    settings = replace(last.settings, stats=False, draft="none")
    if drafted.finish_reason is None:
        settings = replace(settings, max_tokens=len(drafted.tokens))
    plain = show(Stream(last.llm, replace(last.task, settings=settings)), "hidden")
    if plain.finish_reason is None or not plain.tokens_per_s:
        return
    for label, tally in (("as it ran", drafted), ("with no draft", plain)):
        say(f"{label:<15}{tally.decode_s:.2f} s, {tally.tokens_per_s:.1f} tokens/s", "")
    say(f"{'speed-up':<15}{drafted.tokens_per_s / plain.tokens_per_s:.2f}×, measured", "")
    if plain.tokens == drafted.tokens:
        say("The texts are the same.", "")
    else:
        at = len(commonprefix([plain.tokens, drafted.tokens])) + 1  # noqa: RUF071
        say(
            f"The texts differ from token {at}: without specchat's own kernels, "
            "a wider pass can round a near-tie the other way.",
            "",
        )
