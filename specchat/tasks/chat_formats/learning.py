"""Learns a model's markers and call syntax from the differences between renderings."""

import re
from dataclasses import replace
from itertools import accumulate

from specchat.tasks.chat_formats import syntax
from specchat.tasks.chat_formats.probe import (
    ANSWER,
    CALLS,
    IDS,
    KEYS,
    NAMES,
    NUMBERS,
    THOUGHT,
    Probe,
)
from specchat.tasks.chat_formats.syntax import ID, KEY, NAME, CallSyntax, Markers, Tags
from specchat.text.messages import Message

_TEXT = "Ztext"
_CALL = re.compile(
    f"(?s)(.*?){NAMES[0]}(.*?){KEYS[0]}(.*?){NUMBERS[0]}(.*?){KEYS[1]}.*?{NUMBERS[1]}(.*)"
)
_HOLES = {
    **dict.fromkeys(NAMES, NAME),
    **dict.fromkeys(KEYS, KEY),
    **dict.fromkeys((*IDS, "0", "1", "2"), ID),
}
_NAMED_ID = re.compile(rf',\s*"\w+":\s*"{ID}"|\[\w+\]{ID}')


def learn_markers(probe: Probe) -> Markers:
    source = probe.template.source
    if all(sign in source for sign in syntax.HARMONY_SIGNS):
        return syntax.HARMONY_MARKERS
    before, _, after = _reply(probe, Message("assistant", ANSWER)).partition(ANSWER)
    known = (markers for sign, markers in syntax.KNOWN_MARKERS.items() if sign in source)
    markers = _rendered_thinking(probe, before) or next(known, Markers())
    before, after = _after_thinking(before, markers), probe.before_end(after)
    return replace(
        markers,
        before_answer=(before,) if before.strip() else (),
        after_answer=after if probe.markers(after) else "",
    )


def _rendered_thinking(probe: Probe, before_answer: str) -> Markers | None:
    answer = Message("assistant", ANSWER, THOUGHT)
    opens, _, closes = _reply(probe, answer).partition(THOUGHT)
    closes = closes.partition(ANSWER)[0]
    if closes.strip() != before_answer.strip():
        closes = closes.removesuffix(before_answer.lstrip())
    if not closes:  # Some templates keep only the thinking that led to a call.
        opens, _, rest = _reply(probe, probe.calling(CALLS[0], thinking=THOUGHT)).partition(THOUGHT)
        closes = "".join(probe.markers(rest)[:1])
    if not closes.strip():
        return None
    if not opens.strip():  # The prompt has opened the thinking already.
        prompt = probe.after()
        shared = probe.shared_start(prompt, probe.after(answer))
        opens = prompt[len(shared) :].partition(closes.strip())[0]
        last = probe.atoms(shared.rstrip())[-1:]
        opens = opens if opens.strip() else "".join(filter(probe.is_marker, last))
    return Markers(opens, closes, thinks=True) if opens else None


def _reply(probe: Probe, message: Message, **variables: object) -> str:
    """What the model would write for `message`, from where a prompt leaves it."""
    prompt, rendered = probe.after(), probe.after(message, **variables)
    shared = len(probe.shared_start(prompt, rendered))
    reply = rendered[shared:]
    # A prompt may have further instructions, and then the same header.
    header = "".join(probe.markers(reply)[:1])
    return reply.removeprefix(header) if prompt[shared:].endswith(header) else reply


def _after_thinking(reply: str, markers: Markers) -> str:
    """`reply` without the empty thought that some templates put in front."""
    opens, closes = syntax.pattern(markers.opens), syntax.pattern(markers.closes)
    return re.sub(rf"^\s*{opens}?\s*{closes}\s*|^\s*{opens}\s*", "", reply)


def learn_syntax(probe: Probe, markers: Markers) -> CallSyntax | None:
    """None if the template renders no call."""
    if markers is syntax.HARMONY_MARKERS:
        return syntax.HARMONY
    ending = _reply(probe, Message("assistant", ANSWER)).partition(ANSWER)[2]

    def written(message: Message) -> str:
        # The shorter one has no empty answer in front of the call.
        layouts = (replace(probe.layout, null_content=null) for null in (False, True))
        replies = (_reply(probe, message, layout=layout) for layout in layouts)
        reply = min((r for r in replies if NAMES[0] in r), key=len, default="")
        head, number, end = _after_thinking(reply, markers).rpartition(str(NUMBERS[1]))
        return head + number + probe.before_end(end)

    def holed(text: str) -> str:
        return re.sub(r"\w+", lambda word: _HOLES.get(word[0], word[0]), text)

    if not (call := _CALL.match(written(probe.calling(CALLS[0])))):
        return None
    opening, middle, assigns, parts, end = map(holed, call.groups())
    two = written(probe.calling(*CALLS)).partition(str(NUMBERS[1]))[2]
    to_next = holed(two.partition(NAMES[1])[0]) if NAMES[1] in two else ""

    if start := re.search(r'\{\s*"$', middle):
        tags, middle = None, middle[: start.start()]
        end, to_next = (re.sub(r"^\s*}", "", text) for text in (end, to_next))
    else:
        after = probe.shared_start(parts, end).rstrip()
        opens = probe.shared_end(middle, parts := parts.removeprefix(after))
        middle, end = middle.removesuffix(opens), end.removeprefix(after)
        to_next = to_next.removeprefix(after)
        shown = {
            repr(value): holed(written(probe.with_arguments({KEYS[0]: value})))
            for value in (_TEXT, f"{_TEXT}<\n{_TEXT}", [_TEXT])
        }
        others = (re.sub(r"\b(number|integer)\b", ID, assigns), after)
        tags = _with_strings(Tags(opens, parts.removesuffix(opens), (), others), shown, end)

    if to_next and probe.before_end(to_next) == to_next:
        tail = probe.shared_start(to_next, end)
        between = to_next.removeprefix(tail)
        # One template closes its list only after a second call.
        last = holed(two.rpartition(str(NUMBERS[1]))[2])
        end = last[last.rfind(end) :] if end in last else end
    else:
        tail, between = re.split(r"(?=<)", end)[0], None
    return CallSyntax(
        _openings(probe, opening),
        _with_optional_id(middle),
        _with_optional_id(tail),
        between,
        end.removeprefix(tail),
        _triggers(probe, opening, [markers.opens, markers.closes, ending, *markers.before_answer]),
        tags,
    )


def _with_strings(tags: Tags, shown: dict[str, str], end: str) -> Tags:
    """`shown` has calls whose one argument is a plain string, an awkward one, and a list."""
    plain, awkward, listed = (text.partition(KEY)[2] for text in shown.values())
    if re.search(f"""['"]{_TEXT}['"]""", plain):
        return replace(tags, quote="'")
    strings = {}
    for text in (text for text in (awkward, plain) if _TEXT in text):
        before, *_, after = text.split(_TEXT)
        strings[before] = after.partition(end)[0].rstrip() if end else after
    quoted = re.search(rf"\[\s*(\S+){_TEXT}\1", listed)
    return replace(tags, strings=tuple(strings.items()), quote=quoted[1] if quoted else '"')


def _openings(probe: Probe, opening: str) -> tuple[str, ...]:
    """Models drop the outer tag of two, and Llama 3 may put a type before the name."""
    first, *rest = probe.atoms(opening.strip()) or [""]
    inner = "".join(rest).lstrip()
    if probe.is_marker(first) and inner.startswith("<"):
        return opening, inner
    if opening == syntax.BARE.openings[0]:
        return opening, '{"type": "function", "name": "'
    return (opening,)


def _with_optional_id(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((text, _NAMED_ID.sub("", text))))


def _triggers(probe: Probe, opening: str, others: list[str]) -> tuple[str, ...]:
    """The opening up to its first marker, or further if other text begins so too."""
    atoms = probe.atoms(opening.partition(ID)[0].strip())
    for atom, start in zip(atoms, accumulate(atoms), strict=True):
        if probe.is_marker(atom) and not any(atom in other for other in others):
            return (start,)
    whole = "".join(atoms)
    return (whole,) if whole.startswith("<") and not any(whole in text for text in others) else ()
