"""`/help panel`"""

from specchat.terminal.output import say, say_labelled
from specchat.terminal.panel import ACCEPTED, OWN, REJECTED

_IDEA = (
    "A model writes in tokens, which are words or parts of words. It normally needs one slow pass "
    "for each. But in one pass it can also check several guesses. So specchat has something quick "
    "guess the next few tokens, which is called a draft. The model, called the target, keeps the "
    "guesses that it would have written itself. The reply is the same, and arrives sooner."
)
_PARTS = (
    (f"{ACCEPTED * 2}{REJECTED}{OWN}", "One pass. The latest is on the right."),
    (ACCEPTED, "A right guess: a token with no pass of its own."),
    (REJECTED, "A wrong guess, which is thrown away."),
    (OWN, "The token that the target wrote itself."),
    ("tok/s", "Tokens a second, for the whole reply."),
    ("accepted", "The share of guesses that were right. Those behind a wrong one do not count."),
    ("× plain", "How many times as fast that is as with no guesses. /compare measures it."),
    ("tokens/pass", "With no guesses, this would be 1."),
    ("", "With --stats, or /set stats on, the panel also has:"),
    ("M 2/3", "A small model made three guesses, and two were right."),
    ("L", "The guesses were copied from earlier text: lookup."),
    ("G", "A schema or a pattern left no choice: the grammar."),
    ("first token", "The wait while the model read your message."),
    ("context", "Tokens of the conversation, and how many the model can hold."),
    ("bottom edge", "What specchat is doing. It stops guessing when that would not save time."),
)


def explain_panel() -> None:
    say(_IDEA, "")
    say("")
    for label, meaning in _PARTS:
        say_labelled(label, 13, meaning)
