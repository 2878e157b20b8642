import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yurt.model.errors import Invalid
from yurt.model.wire.filters import compile_filter, fields_of

from support import job, mock

JOB = fields_of(job("batch", mock(name="one"), mock(name="two"), Meta={"team": "back", "a.b": "c"}, Priority=70))


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("Type == batch and Priority == 70 and Stop == false", True),
        ('Type == "service" or Priority != 70 and ID == `job`', False),
        ('not (Type == "service" or Stop == true)', True),
        ('Meta["a.b"] == "c" and "team" in Meta and Meta.absent != "x" and Meta.absent is empty', True),
        ('"ob" in ID and "x" not in ID and ID not contains "z" and ID not matches "^o"', True),
        ("Periodic is nil and TaskGroups is not nil and Periodic.Spec is nil", True),
        ("ParameterizedJob is not nil", False),
        ('"/TaskGroups/0/Tasks/1/Name" == two and TaskGroups.0.Count == 1', True),
        ('any TaskGroups as group { all group.Tasks as task { task.Driver matches "^mock" } }', True),
        ('all Meta as key, value { value == "back" }', False),
    ],
)
def test_expressions(expression, holds):
    assert compile_filter(expression).test(JOB) is holds


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("Type ==", "column 8"),
        ("Priority > 3", "not >"),
        ("Typ == batch", 'did you mean "Type"'),
        ("TaskGroups.0.Cont == 1", 'did you mean "Count"'),
        ("Priority == high", "a number"),
        ('ID matches "("', "regular expression"),
        ("(" * 1000, "nesting"),
        ("any Meta as a { " * 5 + "ID == a" + " }" * 5, "nesting"),
    ],
)
def test_mistakes_are_named(expression, complaint):
    with pytest.raises(Invalid, match=complaint):
        compile_filter(expression).test(JOB)


WORDS = """ID Meta Priority Stop TaskGroups TaskGroups.0 Datacenters .x x 1 -1.5 "a" "\\" " ` `(` "/" "/ID/0"
    == != in not is empty nil contains matches and or any all as ( ) { } [ ] ,""".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=8))
def test_any_text_is_true_or_false_or_refused(words):
    with contextlib.suppress(Invalid):
        assert compile_filter(" ".join(words)).test(JOB) in (True, False)
