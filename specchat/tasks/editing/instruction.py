"""Reads what an instruction asks for. The model always gets the user's own words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from specchat.tasks.syntax.definitions import Definition

_INSIDE = r"(?i:\b(?:in|inside|within) )(?:the )?(?:(?:function|method|class) )?`?(?:\w+\.)?{}\b"
_LISTED = r"\b{0}\W*(?:,| and | or )|(?:,| and| or) \W?{0}\b"
_EVERYWHERE = "everywhere|throughout|all|every|each|others?|like|file"
_BEYOND_ONE_DEFINITION = re.compile(
    rf"\b(?:renam\w*|names?(?= (?:of|to)\b)|call(?:s|ers?)?|us(?:es|ages?)|{_EVERYWHERE}"
    r"|imports?|move|remove|delete|replace|inline|extract|split"
    r"|merge|async|signature|(?:add|new|take|accept)s?(?: \w+){0,3} (?:parameter|argument)s?)\b",
    re.IGNORECASE,
)
_PLACE = r"(?:in|inside|within|throughout)(?: [\w.`()]+){1,3}|everywhere"
_WHOLE_FILE = r"everywhere|\w+ (?:the|this) (?:whole )?(?:file|module|code)"
_SORT = r"variable|parameter|argument|method|field|attribute|property|function|class|constant"
_RENAMING = re.compile(
    rf"(?:(?P<first>{_PLACE}),? )?(?:please )?rename (?:the )?(?P<sort>(?:[a-z]+ ){{0,2}}?)"
    rf"[`'\"]?(?!(?:{_SORT}|it|this|the)\b)(?P<old>[^\W\d]\w*)(?:\(\))?[`'\"]? "
    rf"(?P<noun>(?:{_SORT}) )?(?:(?P<middle>{_PLACE}) )?(?:to|as|->) "
    rf"[`'\"]?(?P<new>[^\W\d]\w*)(?:\(\))?[`'\"]?(?:,? (?P<last>{_PLACE}))?[.!]?",
    re.IGNORECASE,
)
_NOTE = r"(?:docstring|comment|jsdoc|javadoc)s?\b(?! (?:param|arg|field|column|variable|attrib))"
_FEW_WORDS = r"(?: (?!(?:to|for|that|which|with)\b)[\w-]+){0,3}"
_LITERAL = r"(?:early|none|null|nil|undefined|true|false|zero|-?[\d.]+|an? empty \w+)"
_QUOTED = re.compile(r"""(?<!\w)(["'`]).*?\1(?!\w)""")
_CLAUSE_END = re.compile(r"\b(?:and|then|also|but)\b|[.;!](?:\s|$)")
_OPENING = re.compile(
    r"\W*(?:(?:in|inside|within) (?:[^,]+,|\S+) )?(?:please |(?:can|could) you )*"
)
_FILLER = (
    "a all an and any as at by call delete drop each every for from function in is it its line "
    "method no not of on or out please remove says statement that the this to which with"
)


class Kind(Enum):
    """Requests whose limits are known, each with the pattern of a clause that makes one."""

    REMOVAL = (
        r"(?:remove|delete|drop|strip|erase|get rid of|take out|comment out) \S.*"
        r"|.* (?:should|must|can) be (?:removed|deleted)"
    )
    NEW_COMMENTS = rf"(?:(?:add|write|insert|put|give \S+)?{_FEW_WORDS} ?{_NOTE}|document\b).*"
    TYPE_HINTS = rf"(?:add|give \S+)?{_FEW_WORDS} ?type (?:hint|annotation)s?\b.*"
    TYPOS = r".*\b(?:typos?|spelling|misspel\w+)\b.*"
    COMMENTS = rf"(?:\w+|.* in) (?:(?:the|all|every) )*{_NOTE}(?: (?:in|of|above) .*)?"
    GUARD = (
        r"(?!.*\b(?:instead|rather)\b)(?!(?:do ?n|never|only|catch|change|replace|fix))"
        rf".*\b(?:guard\b|(?:raises?|throws?|returns? {_LITERAL})\b.* (?:if|when) ).*"
    )


@dataclass(frozen=True)
class Intent:
    kinds: frozenset[Kind]
    is_open: bool
    """Whether it also asks for something of no known kind."""
    words: frozenset[str]
    """By which the lines that it is about can be recognised."""
    about_layout: bool
    only_adds: bool
    shortens: bool
    recasts: bool
    """Whether it asks for a thing to be put in another way, as a loop may be in one line."""
    removes_one: bool

    @classmethod
    def of(cls, instruction: str, defined: Sequence[Definition] = ()) -> "Intent":
        bare = _QUOTED.sub("x", " ".join(instruction.lower().split()))
        parts = (_OPENING.sub("", part, 1).strip() for part in _CLAUSE_END.split(bare))
        clauses = [part for part in parts if part not in ("", "fix it", "correct it")]
        kinds = {
            next((kind for kind in Kind if re.fullmatch(kind.value, clause)), None)
            for clause in clauses
        }
        for name in {d.name for d in defined if d.name in instruction}:  # A place is no subject.
            place = rf"(?i)\b(?:in|inside|within|from|of) (?:the )?(?:\w+ )??`?{re.escape(name)}\b"
            instruction = re.sub(place, "", instruction)

        def says(pattern: str) -> bool:
            return bool(re.search(rf"\b(?:{pattern})", bare))

        return cls(
            kinds=frozenset(filter(None, kinds)),
            is_open=None in kinds or not kinds,
            words=stems(instruction) - stems(_FILLER),
            about_layout=says(
                r"(?:re|un|de)?(?:indent|format|flow|wrap)|tabs?\b|(?:white)?spac|blank|empty line"
            )
            or says("translate|convert|pep ?8|tidy|align|(?:one|single|separate|own) line"),
            only_adds=all(
                re.match(r"(?:add|insert|handle|log|check)\b", clause) for clause in clauses
            ),
            shortens=says("rewrite|refactor|simplif|shorte|summar|condens|inline|merge"),
            recasts=says(r"replace|convert|translate|use\b|using"),
            removes_one=says(r"the (?:\S+ ){0,2}(?:print|call|line|statement|import)\b(?! \w+s\b)")
            and not says("and|all|every|each"),
        )


def stems(text: str) -> frozenset[str]:
    """Its names and their parts, in lower case and the singular."""
    parts = re.findall(r"\w+", text) + re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}", text)
    return frozenset(re.sub(r"(?<=...)s$|(?<=log)(?:ging|ger)$", "", p.lower()) for p in parts)


@dataclass(frozen=True)
class Renaming:
    old: str
    new: str
    sort: str
    """What the instruction calls the name, such as "method", if anything."""
    inside: Definition | None

    @classmethod
    def of(cls, instruction: str, file_name: str, every: Sequence[Definition]) -> "Renaming | None":
        """If all that `instruction` asks for is one renaming, in a place that can be found."""
        if not (match := _RENAMING.fullmatch(" ".join(instruction.split()))):
            return None
        place = " ".join(filter(None, match.group("first", "middle", "last"))).removesuffix(".")
        inside = None
        if not re.fullmatch(rf"(?i)|{_WHOLE_FILE}|\w+ {re.escape(file_name)}", place):
            named = [d for d in every if re.search(rf"\b{re.escape(d.name)}\b", place)]
            if not (inside := _innermost(named)):
                return None
        sort = re.search(_SORT, f"{match['sort']} {match['noun']}".lower())
        return cls(match["old"], match["new"], sort[0] if sort else "", inside)


def named_definition(instruction: str, every: Sequence[Definition]) -> Definition | None:
    """The one definition that `instruction` is about, if it can be carried out there alone."""
    every = [d for d in every if d.name in instruction]
    named = [d for d in every if _mentions(instruction, d.name)]
    if _BEYOND_ONE_DEFINITION.search(instruction):
        places = [_INSIDE]
        if re.match(
            r"(?i)(?:remove|delete) (?:the|all|its)(?: \w+)? (?:docs|comm|print)", instruction
        ):
            places.append(r"\b(?:of|from) `?(?:\w+\.)?{}\b")
        named = [d for d in named if re.search("|".join(places).replace("{}", d.name), instruction)]
    if not (found := _innermost(named)):
        return None
    others = {d.name for d in every} - {found.name}
    return None if any(re.search(_LISTED.format(name), instruction) for name in others) else found


def unconcerned(instruction: str, every: Sequence[Definition], rows: Sequence[str]) -> set[int]:
    """The lines, from 0, of definitions that neither use the named ones nor are used by them."""
    named = [d for d in every if d.name in instruction and _mentions(instruction, d.name)]
    if not named or re.search(rf"(?i)\b(?:{_EVERYWHERE})\b", instruction):
        return set()

    def words(d: Definition) -> set[str]:
        return {*re.findall(r"\w+", " ".join(rows[d.first - 1 : d.last]))}

    used = {*re.findall(r"\w+", instruction)}.union(*map(words, named))
    names = {d.name for d in named}
    aside = (d for d in every if d.name not in used and not names & words(d))
    return {row for d in aside for row in range(d.first - 1, d.last)}


def _innermost(named: Sequence[Definition]) -> Definition | None:
    """A class and one of its methods stand for the method. None if that leaves several."""
    classes = [d for d in named if any(d.first < e.first <= d.last for e in named)]
    inner = [d for d in named if d not in classes]
    if classes:
        inner = [d for d in inner if any(c.first < d.first <= c.last for c in classes)]
    return (
        inner[0] if len(inner) == 1 and len({d.name for d in named}) == len(classes) + 1 else None
    )


def _mentions(instruction: str, name: str) -> bool:
    """A name that is also a plain word counts only where the sentence uses it as a name."""
    if not (name.isalpha() and name[1:].islower()):
        return bool(re.search(rf"\b{name}\b", instruction))
    kind = "(?:function|method|class)"
    leads = "in|inside|within|to|of|for|from|above|before|make|give|document"
    ending = r"(?=[.,:;]|$| (?:that|which|so|to|for|if|when|an?|returns?|raise|throw|should)\b)"
    forms = (
        rf"[`.]{name}\b|\b{name}[(.]\S|\b{name}\(|\b{name} {kind}|{kind} {name}\b",
        rf"^{name} (?:should|must)\b|(?i:\b(?:{leads}) ){name}{ending}",
    )
    return bool(re.search("|".join(forms), instruction))
