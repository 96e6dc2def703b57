"""What the functions of JavaScript's assertion libraries require, and how each is reversed."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fairtrial.languages.assertions.literals import (
    both_ways,
    children,
    equal_sides,
    field,
    negation,
    stated_number,
    word,
)
from fairtrial.languages.assertions.syntax import ParsedAssertion
from fairtrial.languages.source.nodes import SourceEdit, replace_node

if TYPE_CHECKING:
    from tree_sitter import Node

# The matchers that require an exact value, each with the index of the argument that gives it.
_EXACT_MATCHERS = dict.fromkeys(
    "toBe toEqual toStrictEqual toMatchObject toHaveLength toHaveBeenCalledTimes toBeCalledTimes toMatchInlineSnapshot"
    " toHaveBeenLastCalledWith toHaveBeenCalledExactlyOnceWith"
    " equal equals eq eql eqls length lengthOf callCount".split(),
    0,
) | dict.fromkeys(("toHaveProperty", "toHaveBeenNthCalledWith", "property"), 1)
_CHAI_WORDS = frozenset("to be been is that which and has have with at of same but does deep own nested not".split())
_CHAI_NEAR = ("closeTo", "approximately")
_PROMISE_WORDS = frozenset(("resolves", "rejects", "eventually"))

_ASSERT_CALL = re.compile(r"(?:(assert|assert\.strict|t\.assert|chai\.assert|t)\.)?(\w+)")
_STRICT_EQUALITIES = ("strictEqual", "deepStrictEqual", "is", "assertEquals", "assertStrictEquals")
_LOOSE_EQUALITIES = ("equal", "deepEqual")
_BARE_FUNCTIONS = ("assert", "strictEqual", "deepStrictEqual", "assertEquals", "assertStrictEquals")
_OPPOSITES = both_ways(
    "equal/notEqual strictEqual/notStrictEqual deepEqual/notDeepEqual deepStrictEqual/notDeepStrictEqual is/not"
    " true/false truthy/falsy isTrue/isFalse isNull/isNotNull isDefined/isUndefined include/notInclude regex/notRegex"
    " exists/notExists throws/doesNotThrow rejects/doesNotReject match/doesNotMatch instanceOf/notInstanceOf"
)


def read_assertion(expression: Node, *, is_awaited: bool, has_strict_assert: bool) -> ParsedAssertion | None:
    """Read an expression that is one whole assertion."""
    arguments = children(field(expression, "arguments"))
    if any(argument.type == "spread_element" for argument in arguments):
        return None
    function = field(expression, "function")
    call = _ASSERT_CALL.fullmatch(word(function))
    if function and call and arguments:
        return _assert_call(function, call[1], call[2], arguments, is_awaited, has_strict_assert)
    return _matcher_chain(function or expression, arguments, is_awaited)


def _assert_call(
    function: Node, library: str | None, name: str, arguments: list[Node], is_awaited: bool, is_strict: bool
) -> ParsedAssertion | None:
    if not library and name not in _BARE_FUNCTIONS:
        return None
    if name in ("assert", "ok", "isOk"):
        return ParsedAssertion(equal_sides(arguments[0]), negation(arguments[0]), arguments[1:], is_loose=True)
    if name in ("rejects", "doesNotReject") and not is_awaited:
        return None
    name_node = field(function, "property")
    reversal = (replace_node(name_node, _OPPOSITES[name]),) if name_node and name in _OPPOSITES else ()
    if name in _STRICT_EQUALITIES or name in _LOOSE_EQUALITIES:
        is_loose = name in _LOOSE_EQUALITIES and not is_strict
        return ParsedAssertion(arguments[:2], reversal, arguments[2:], is_loose=is_loose)
    tolerance = stated_number(arguments[2]) if name in _CHAI_NEAR and len(arguments) > 2 else None
    if tolerance is not None:
        return ParsedAssertion(arguments[:2], reversal, arguments[3:], tolerance=tolerance)
    if name == "lengthOf":
        return ParsedAssertion(arguments[1:2], reversal, arguments[2:], actual=name_node)
    return ParsedAssertion(reversal=reversal)


def _matcher_chain(node: Node, arguments: list[Node], is_awaited: bool) -> ParsedAssertion | None:
    """Read `expect(x).not.toBe(1)`, `expect(x).to.be.true` or `x.should.equal(1)`."""
    links: list[Node] = []
    while node.type == "member_expression" and not (links and word(links[-1]) == "should"):
        owner, link = field(node, "object"), field(node, "property")
        if not owner or not link:
            return None
        links.append(link)
        node = owner
    links.reverse()
    if links and word(links[0]) == "should":
        given = [node]
        del links[0]
    elif word(field(node, "function")) in ("expect", "expect.soft", "chai.expect"):
        given = children(field(node, "arguments"))
    else:
        return None
    if not links or not given:
        return None
    *modifiers, matcher = map(word, links)
    if not _CHAI_WORDS.union(_PROMISE_WORDS).issuperset(modifiers) or modifiers.count("not") > 1:
        return None
    # A promise's check may end after the test unless it is awaited. Any other matcher that is awaited may be polling.
    is_promise = not _PROMISE_WORDS.isdisjoint(modifiers) or matcher.startswith(("rejected", "fulfilled"))
    if is_promise != is_awaited and (is_promise or matcher not in _EXACT_MATCHERS):
        return None
    if "not" in modifiers:
        index = modifiers.index("not")
        return ParsedAssertion(reversal=((links[index].start_byte, links[index].end_byte + 1, b""),))
    sides = arguments[_EXACT_MATCHERS[matcher] :][:1] if matcher in _EXACT_MATCHERS else []
    if matcher in ("true", "false"):
        sides = [links[-1]]
    tolerance = _tolerance_of(matcher, arguments)
    if tolerance is not None:
        sides = arguments[:1]
    reversal: tuple[SourceEdit, ...] = ()
    if "Snapshot" not in matcher:
        start = next((link for link in links if word(link) not in ("to", *_PROMISE_WORDS)), links[-1]).start_byte
        reversal = ((start, start, b"not."),)
    actual = links[-1] if re.search("ength|Times|Count", matcher) else given[0]
    return ParsedAssertion(sides, reversal, given[1:], actual, tolerance=tolerance)


def _tolerance_of(matcher: str, arguments: list[Node]) -> float | None:
    """Return how near a matcher needs a result to be, if it is one for nearness and says so with a plain number."""
    stated = stated_number(arguments[1]) if len(arguments) > 1 else None
    if matcher in _CHAI_NEAR:
        return stated
    if matcher != "toBeCloseTo":
        return None
    decimals = 2 if len(arguments) == 1 else stated
    return None if decimals is None else 0.1**decimals / 2
