"""Whatever the text, reading it ends soon, with a job or with an error that has a place."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yurt.jobspec.functions.library import FUNCTIONS
from yurt.jobspec.job_file import Inputs, read_written
from yurt.jobspec.limits import MAX_CPU_S
from yurt.jobspec.source import Source
from yurt.model.errors import Invalid


def read(expression, before=""):
    text = f'{before}\njob "a" {{\ntask "t" {{\nconfig {{\nx = {expression}\n}}\n}}\n}}'
    return read_written(Source.of("job.hcl", text), Inputs())


def repeated(first, step, times=60):
    """Locals, each made from the one before. The last is `local.last`."""
    lines = [f"v{n + 1} = {step.replace('@', f'local.v{n}')}" for n in range(times)]
    return "\n".join(["locals {", f"v0 = {first}", *lines, f"last = local.v{times}", "}"])


LAUGHS = "a0: &a0 [1]\\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\\n" for n in range(40))
BLOCKS = 'job "a" {\n' + 'dynamic "%s" {\nfor_each = range(1000)\nlabels = ["a"]\ncontent {\n' * 2 + "}\n" * 5
BOMBS = {
    "for": ("[for a in range(999) : [for b in range(999) : [for c in range(999) : c]]]", ""),
    "try": ("try([for a in range(999) : [for b in range(999) : b]], 1)", ""),
    "directive": ('"' + "%{ for a in range(999) }" * 3 + "x" + "%{ endfor }" * 3 + '"', ""),
    "nested directives": ('"' + "%{ if true }" * 99 + "%{ endif }" * 99 + '"', ""),
    "range": ("range(1e9)", ""),
    "setproduct": ("setproduct(range(999), range(999), range(999))", ""),
    "width": ('format("%999999999s", "a")', ""),
    "indent": ('indent(999999999999, "a\\nb")', ""),
    "exponent": ("1e999999999", ""),
    "number in a string": ('"1e999999999" + 1', ""),
    "bcrypt": ('bcrypt("a", 31)', ""),
    "yaml aliases": (f'yamldecode("{LAUGHS}")', ""),
    "yaml depth": (f'yamldecode("{"[" * 99}")', ""),
    "json depth": (f'jsondecode("{"[" * 9999}")', ""),
    "long sum": ("1" + "+1" * 9999, ""),
    "doubled string": ("1", repeated('"a"', '"${@}${@}"')),
    "doubled list": ("local.last", repeated("[1]", "[@, @]")),
    "compared list": ("local.last == local.last", repeated("[1]", "[@, @]")),
    "concat": ("1", repeated("[1]", "concat(@, @)")),
    "replace": ("1", repeated('"aa"', 'replace(@, "a", @)')),
    "regex_replace": ("1", repeated('"aa"', 'regex_replace(@, "a", @)')),
    "regex work": ('regex_replace(local.last, "(a?){999}b", "")', repeated('"a"', '"${@}${@}"', 20)),
    "fractions": ("jsonencode([for n in range(99) : range(0, 1, 1 / 999)])", ""),
    "squared": ("1", repeated("3", "@ * @")),
    "deep value": ("local.last", repeated("1", "[@]", 999)),
}


@pytest.mark.parametrize("name", BOMBS)
def test_past_a_limit_the_refusal_is_quick_and_clear(name):
    started_s = time.thread_time()
    with pytest.raises(Invalid, match=r"job.hcl:\d+:\d+: .*(limit|nested)"):
        read(*BOMBS[name])
    assert time.thread_time() - started_s < 2 * MAX_CPU_S


def test_dynamic_blocks_are_counted():
    with pytest.raises(Invalid, match="limit of 50,000 blocks"):
        read_written(Source.of("job.hcl", BLOCKS % ("group", "task")), Inputs())


def test_a_large_honest_file_is_within_the_limits():
    before = 'locals {\nhosts = { for n in range(1000) : "h${n}" => cidrhost("10.0.0.0/16", n) }\n}'
    written = read('[for name in keys(local.hosts) : format("%s=%s", name, lookup(local.hosts, name, ""))]', before)
    assert len(written["TaskGroups"][0]["Tasks"][0]["Config"]["x"]) == 1000


ATOMS = st.sampled_from(
    ["null", "true", "0", "1", "-1", "2.5", "1e30", "[]", "{}", '""', '"a"', '"1"', '"%s %d"', '"é"', "node.x", '"1h"',
     '"10.0.0.0/8"', '"2024-02-29T07:05:00Z"', "setunion([1])", 'split("", "ab")', "string"]
)  # fmt: skip
FORMS = ["[@, @]", "{ a = @, (@) = 1 }", "(@ ? @ : @)", "@[@]", "(@)[*].a", '"${@}-"', "[for k, v in @ : @]",
         "{ for v in @ : v => @... }", "(@ == @)", "(@ / @)", "(@ % @)", "-@", "try(@, @)",
         "convert(@, list(any))"]  # fmt: skip
CALLS = [f"{name}({', '.join('@' * count)})" for name in sorted(FUNCTIONS.keys() - {"bcrypt"}) for count in (1, 2, 3)]


def combined(inner):
    def fill(form, parts):
        return form.replace("%", "%%").replace("@", "%s") % tuple(parts[: form.count("@")])

    return st.builds(fill, st.sampled_from(FORMS) | st.sampled_from(CALLS), st.lists(inner, min_size=3, max_size=3))


EXPRESSIONS = st.recursive(ATOMS, combined, max_leaves=9)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS | st.text('{}[]()"=$%~\\<>-.,:?#/*\n 1aEforin', max_size=12))
def test_any_expression_gives_a_value_or_an_error_with_a_place(expression):
    try:
        assert read(expression)["ID"] == "a"
    except Invalid as error:
        assert str(error).startswith("job.hcl:")
