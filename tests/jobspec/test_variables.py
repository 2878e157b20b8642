import json

import pytest

from yurt.jobspec.job_file import Inputs, read_written
from yurt.jobspec.source import Source
from yurt.model.errors import Invalid

POSITIVE = 'default = 1\nvalidation {\ncondition = var.v > 0\nerror_message = "It must be positive."\n}'


def value_of(declaration, *files, given=None, environ=None, **inputs):
    text = f'variable "v" {{\n{declaration}\n}}\njob "a" {{\n  meta = {{ v = jsonencode(var.v) }}\n}}'
    sources = [Source.decode("vars", file.encode() if isinstance(file, str) else file) for file in files]
    written = read_written(Source.of("job.hcl", text), Inputs(given or {}, sources, environ or {}, **inputs))
    return json.loads(written["Meta"]["v"])


def test_arguments_win_over_files_and_files_over_the_environment():
    default, environ = 'default = "default"', {"NOMAD_VAR_v": "environ", "NOMAD_VAR_other": "ignored"}
    files = 'v = "first"', '{"v": "last ${1}"}'
    assert value_of(default) == "default"
    assert value_of(default, environ=environ) == "environ"
    assert value_of(default, *files, environ=environ) == "last ${1}"
    assert value_of(default, *files, environ=environ, given={"v": "argument"}) == "argument"


@pytest.mark.parametrize(
    ("declaration", "given", "expected"),
    [
        ("", "[1]", "[1]"),
        ("default = 1", "2", 2),
        ("default = true", "0", False),
        ("type = set(number)", '["2", 1, 2]', [1, 2]),
        ("type = map(any)", '{ a = 1, b = "x" }', {"a": "1", "b": "x"}),
        ("type = tuple([string, bool])", '[1, "true"]', ["1", True]),
        ("type = object({ a = optional(number, 80), b = optional(string) })", "{ c = 1 }", {"a": 80, "b": None}),
        ("type = list(number)", (0.1, 2), [0.1, 2]),
    ],
)
def test_a_value_is_converted_to_the_type(declaration, given, expected):
    assert value_of(declaration, given={"v": given}) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_variable_file_reads_the_same_however_it_was_saved(encoding):
    assert value_of("", "v = <<E\r\né\r\nE".encode(encoding)) == "é\n"


@pytest.mark.parametrize(
    ("declaration", "file", "message"),
    [
        ("", "", 'job.hcl:1:1: the variable "v" has no default'),
        ("defalt = 1", "", 'did you mean "default"'),
        ("type = strng", "", 'did you mean "string"'),
        ('default = upper("a")', "", "a function cannot be called here"),
        ("type = list(number)", 'v = ["a"]', 'vars:1:1: var.v has an item 0 that must be a number, not "a"'),
        ("type = object({ a = string })", "v = {}", 'must have the attribute "a"'),
        ("default = 1", '{\n"vv": 1}', 'vars:2:1: the job file declares no variable "vv"; did you mean "v"?'),
        ("", "v = bare", "a string needs quotes"),
        (POSITIVE, "v = 0", "vars:1:1: var.v fails the validation at job.hcl:4:19: It must be positive."),
    ],
)
def test_errors(declaration, file, message):
    with pytest.raises(Invalid) as caught:
        value_of(declaration, file)
    assert message in str(caught.value)


def test_undeclared_variables_can_be_let_through():
    assert value_of(POSITIVE, "other = 1", given={"more": "2"}, strict=False) == 1
