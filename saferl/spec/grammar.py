"""From text to a syntax tree, and errors that point at a column."""

from functools import cache

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from saferl.core.errors import SafeRLError, require

MAX_LENGTH = 100_000
MAX_DEPTH = 1_000
_SHOWN_AROUND = 40

# Numbers and formulas share one grammar, so that brackets need no look-ahead and `total(x > 1)` counts.
_GRAMMAR = r"""
?start: implies | implies _IFF implies -> iff
?implies: any_of | any_of _IMPLIES implies
?any_of: all_of (_OR all_of)*
?all_of: until (_AND until)*
?until: unary | unary _UNTIL [window] until
?unary: compare
    | _NOT unary -> negate
    | _ALWAYS [window] unary -> always
    | _EVENTUALLY [window] unary -> eventually
    | _NEXT [window] unary -> next
    | _WEAK_NEXT [window] unary -> weak_next
window: "[" sum (("," | ":") (sum | INFINITY))? "]"
?compare: sum (RELATION sum)*
?sum: product ((PLUS | MINUS) product)*
?product: signed (TIMES signed)*
?signed: power | (PLUS | MINUS) signed
?power: primary | primary _POWER signed
?primary: NUMBER -> number
    | (NAME | QUOTED) -> name
    | TRUTH -> truth
    | NAME "(" start ("," start)* ")" -> call
    | "(" start ")"

_ALWAYS.2: /(G|(?i:always|globally))(?![\w.])|□/
_EVENTUALLY.2: /(F|(?i:eventually|finally))(?![\w.])|◇|◊/
_UNTIL.2: /(U|(?i:until))(?![\w.])/
_NEXT.2: /(X|(?i:next))(?![\w.])/
_WEAK_NEXT.2: /(WX|(?i:weak[_ ]?next|wnext))(?![\w.])/
_NOT.2: /(?i:not)(?![\w.])|!(?!=)|~|¬/
_AND.2: /(?i:and)(?![\w.])|&&?|∧/
_OR.2: /(?i:or)(?![\w.])|\|\|?|\u2228/
_IMPLIES.2: /(?i:implies)(?![\w.])|->|=>|→/
_IFF.2: /(?i:iff)(?![\w.])|<->|<=>|↔/
_POWER.2: "**" | "^"
TRUTH.2: /(?i:true|false)(?![\w.])/
INFINITY.2: /(?i:inf)(?=\s*\])/
RELATION: /<=|>=|==|!=|<|>|≤|≥|≠/
PLUS: "+"
MINUS: /-|\u2212/
TIMES: "*" | "/"
NUMBER: /([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /[^\W\d]\w*(\.\w+|\[ *[0-9]+ *\])*/
QUOTED: /'[^']+'|"[^"]+"|`[^`]+`/
%ignore /[\s\ufeff]+/
"""

_ADVICE = {
    "=": "Equality is written ==.",
    ",": "Decimals take a point, and formulas are joined with &.",
    "[": "Steps follow an operator, as in G[0,10]; an index is a whole number from 0, as in obs[0].",
}


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


def syntax_tree(text: str) -> Tree[Token]:
    require(bool(text.strip()), "The formula is empty. Write one such as G(abs(x) <= 2.4).")
    require(len(text) <= MAX_LENGTH, f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise _explain(text, error) from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    require(not level, f"The formula is nested more than {MAX_DEPTH:,} deep, which is the limit.")
    return tree


def error_at(text: str, index: int, problem: str, advice: str = "") -> SafeRLError:
    """Shows the line around `text[index]`, with a caret under that character."""
    column = index - (text.rfind("\n", 0, index) + 1)
    number = text.count("\n", 0, index)
    line = text.split("\n")[number].replace("\t", " ").rstrip()
    first = max(0, column - _SHOWN_AROUND)
    place = f"line {number + 1}, column {column + 1}" if "\n" in text.rstrip() else f"column {column + 1}"
    message = f"{problem} at {place}. {advice}".rstrip()
    return SafeRLError(f"{message}\n    {line[first : column + _SHOWN_AROUND]}\n    {' ' * (column - first)}^")


def _explain(text: str, error: UnexpectedInput) -> SafeRLError:
    index = error.pos_in_stream or 0
    if not isinstance(error, UnexpectedToken):
        return error_at(text, index, f"Unexpected '{text[index]}'", _ADVICE.get(text[index], ""))
    found = error.token
    if "NUMBER" in error.expected:
        advice = "A signal, a number or a formula in brackets is missing."
        if text[: index if found.type != "$END" else None].rstrip()[-1:].isalpha() or found[:1].isalpha():
            advice += " A signal that has an operator's name goes in quotes."
    elif found.type == "$END":
        advice = "A closing bracket is missing."
    else:
        advice = "It closes no bracket." if found == ")" else "An operator or a bracket is missing before it."
    if found.type == "$END":
        return error_at(text, len(text.rstrip()), "The formula ends too early", advice)
    return error_at(text, index, f"Unexpected '{found[:_SHOWN_AROUND]}'", _ADVICE.get(found, advice))
