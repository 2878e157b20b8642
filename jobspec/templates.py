"""From the pieces of a string or a heredoc to a tree: strip markers first, then indentation, then directives.

In a heredoc, each line's text is a piece of its own. So a strip marker reaches no further than the line's end.
"""

from collections.abc import Iterator
from typing import NamedTuple

from yurt.jobspec import syntax
from yurt.jobspec.limits import MAX_DEPTH
from yurt.jobspec.source import Place
from yurt.jobspec.syntax import Expression, Loop, Template
from yurt.jobspec.values import normal


class Mark(NamedTuple):
    """A `${...}`, which has no keyword, or a `%{...}`."""

    place: Place
    keyword: str
    content: Expression | Loop | None
    strips_before: bool
    strips_after: bool


Piece = str | Mark


def assemble(place: Place, pieces: list[Piece], *, indented: bool = False) -> Expression:
    if len(pieces) == 1 and isinstance(only := pieces[0], Mark) and not only.keyword:
        # A string that is nothing but one `${...}` has that value, whatever its type.
        assert isinstance(only.content, Expression)
        return syntax.Parenthesized(place, only.content)
    _strip(pieces)
    if indented:
        _dedent(pieces)
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return syntax.Literal(place, normal("".join(texts)))
    template, stray = _until_closer(place, iter(pieces), 0)
    if stray:
        raise stray.place.error(f"this {stray.keyword} belongs to no directive")
    return template


def _strip(pieces: list[Piece]) -> None:
    for position, piece in enumerate(pieces):
        if isinstance(piece, Mark):
            if piece.strips_before and position and isinstance(before := pieces[position - 1], str):
                pieces[position - 1] = before.rstrip()
            if piece.strips_after and position + 1 < len(pieces) and isinstance(after := pieces[position + 1], str):
                pieces[position + 1] = after.lstrip()


def _dedent(pieces: list[Piece]) -> None:
    starts = {
        position: piece if isinstance(piece, str) else ""
        for position, (before, piece) in enumerate(zip(["\n", *pieces], pieces, strict=False))
        if isinstance(before, str) and before.endswith("\n")
    }
    written = {position: text for position, text in starts.items() if not (text.isspace() and text.endswith("\n"))}
    if indent := min((len(text) - len(text.lstrip()) for text in written.values()), default=0):
        for position, text in written.items():
            pieces[position] = text[indent:]


def _until_closer(place: Place, pieces: Iterator[Piece], depth: int) -> tuple[Template, Mark | None]:
    if depth > MAX_DEPTH:
        raise place.error(f"this is nested more than {MAX_DEPTH} deep")
    parts: list[str | Expression] = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece)
        elif piece.content is None:
            return Template(place, parts), piece
        elif piece.keyword:
            parts.append(_directive(piece, pieces, depth + 1))
        else:
            assert isinstance(piece.content, Expression)
            parts.append(piece.content)
    return Template(place, parts), None


def _directive(opener: Mark, pieces: Iterator[Piece], depth: int) -> Expression:
    body, closer = _until_closer(opener.place, pieces, depth)
    otherwise = Template(opener.place, [])
    if opener.keyword == "if" and closer and closer.keyword == "else":
        otherwise, closer = _until_closer(closer.place, pieces, depth)
    if not closer or closer.keyword != f"end{opener.keyword}":
        raise opener.place.error(f"this {opener.keyword} is never closed with %{{ end{opener.keyword} }}")
    if isinstance(opener.content, Loop):
        return syntax.Repetition(opener.place, opener.content, body)
    assert opener.content
    return syntax.Operation(opener.place, "?", [opener.content, body, otherwise])
