"""Each expected value is what Nomad 1.6.3 gives, unless the test says otherwise."""

import base64
import json

import bcrypt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from yurt.jobspec.job_file import Inputs, read_written
from yurt.jobspec.source import Source
from yurt.model.errors import Invalid


def value_of(expression, folder=None):
    text = f'job "a" {{\n  task "t" {{\n    config {{\n      x = [{expression}\n]\n    }}\n  }}\n}}\n'
    return read_written(Source.of("job.hcl", text), Inputs(folder=folder))["TaskGroups"][0]["Tasks"][0]["Config"]["x"][
        0
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('"${0.1 + 0.2} ${9007199254740993 + 2} ${1.50} ${-7 % 3} ${1e-7}"', "0.3 9007199254740995 1.5 -1 0.0000001"),
        ('"~${1 / 3}"', "~0." + "3" * 154 + "5"),
        ('true ? [1] : ["a", "b"]', ["1"]),
        ("true ? 1 : local.absent", 1),
        ('[1 == "1", 1 == true, [1] == [1], split(",", "a") == ["a"]]', [False, False, True, False]),
        ('[for k, v in { b = 1, a = 2, c = 0 } : "${k}${v}" if v > 0]', ["a2", "b1"]),
        ('{ for i, v in ["a", "b", "a"] : v => i... }', {"a": [0, 2], "b": [1]}),
        ("[{ a = [1, 2] }, { a = [3] }][*].a[0]", [1, 3]),
        ("[{ a = [1, 2] }, { a = [3] }].*.a[0]", [1, 2]),
        ('[null[*], "a"[*]]', [[], ["a"]]),
        ("max([1, 2]...)", 2),
        ('"${ meta.zone }${env["a.b"]}$${x}%%{y}"', '${ meta.zone }${env["a.b"]}${x}%{y}'),
        ('"%{ for i, v in ["a", "b"] }%{ if i > 0 }, %{ else }>%{ endif }${v}%{ endfor }"', ">a, b"),
        ('"a  ${~ 1 ~}  b"', "a1b"),
        ("<<E\na \n \n ${~ 1 ~} \n \n b\nE", "a \n \n1 \n b\n"),
        ("<<-E\n    %{ for x in [1, 2] ~}\n    s ${x}\n    %{ endfor ~}\n  E", "    s 1\n    s 2\n"),
        (r'"e\u0301" == "\u00e9"', True),
    ],
)
def test_expressions(expression, expected):
    assert value_of(expression) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('[upper("aß"), title("o\'neil a_b"), strlen("é👍🏽"), substr("abc", -5, 2)]', ["Aß", "O'Neil A_b", 2, "ab"]),
        ('[indent(1, "a\\nb"), chomp("a\\r\\n"), join(",", ["a"], [1])]', ["a\n b", "a", "a,1"]),
        ('[regex_replace("abc", "(?P<n>b)", "$${n}$1x$$ $0"), regex_replace("abc", "b*", "-")]', ["ab$ bc", "-a-c-"]),
        ('format("%-3s|%03d|%.2f|%q|%#x|%v|%v", "a", 7, 2.5, "c", 255, [1], 1e6)', 'a  |007|2.50|"c"|0xff|[1]|1e+06'),
        ('format("%[2]e %[1]g%%", 0.00001, 1234.5)', "1.234500e+03 1e-05%"),
        ('formatlist("%s:%d", ["a", "b"], 80)', ["a:80", "b:80"]),
        ('[ceil(1.2), floor(-1.2), pow(2, 10), log(8, 2), parseint("-Zz", 62)]', [2, -2, 1024, 3, -3817]),
        ('[distinct([1, "1", 2]), sort([10, 9]), compact([1, null, ""])]', [["1", "2"], ["10", "9"], ["1"]]),
        ("[range(3, 0), range(0, 1, 0.5), chunklist(range(3), 2)]", [[3, 2, 1], [0, 0.5], [[0, 1], [2]]]),
        ("[setunion([3, 10], [2, 3]), setintersection([1, 2], [2])]", [[2, 3, 10], [2]]),
        ('setproduct(["b", "a"], setunion([1]))', [["a", 1], ["b", 1]]),
        ('[merge({ a = 1 }, null, { a = 2 }), zipmap(["k"], [1]), flatten([[1, [2]]])]', [{"a": 2}, {"k": 1}, [1, 2]]),
        ('[element([1, 2], 3), index([5], 0), lookup({}, "a", 4), coalesce(null, "")]', [2, 5, 4, ""]),
        ('[try({}.a, 1), can(parseint("x", 10)), convert(["2", 1, 2], set(number))]', [1, False, [1, 2]]),
        ('jsonencode({ b = [1.5, null], a = "<é" })', '{"a":"\\u003cé","b":[1.5,null]}'),
        ('yamlencode({ a = "x\\ny", b = [1, {}] })', '"a": |-\n  x\n  y\n"b":\n- 1\n- {}\n'),
        ('yamldecode("a: &x {b: yes}\\nc: {<<: *x, d: 0x10}").c', {"b": True, "d": 16}),
        ('[csvdecode("a\\n1"), jsondecode("[1e2]"), urlencode("a b/")]', [[{"a": "1"}], [100], "a+b%2F"]),
        ('[base64decode(base64encode("é")), md5("")]', ["é", "d41d8cd98f00b204e9800998ecf8427e"]),
        ('uuidv5("dns", "example.com")', "cfbff0d1-9375-5685-968c-48ce8b15ae17"),
        (
            'formatdate("EEE D MMM YY H:mm aa ZZZ \'at\'", "2024-02-09T00:05:03+01:30")',
            "Fri 9 Feb 24 12:05 am +0130 at",
        ),
        ('timeadd("2024-02-29T23:30:00Z", "1h")', "2024-03-01T00:30:00Z"),
        ('[cidrhost("10.0.0.5/24", -1), cidrsubnet("10.0.0.0/16", 2, 3)]', ["10.0.0.255", "10.0.192.0/18"]),
        ('cidrsubnets("10.0.0.0/16", 8, 4)', ["10.0.0.0/24", "10.0.16.0/20"]),
        ('[basename("/a/b/"), dirname("a")]', ["b", "."]),
    ],
)
def test_functions(expression, expected):
    assert value_of(expression) == expected


def test_what_nomad_documents_but_refuses_works():
    assert value_of('[reverse([1, 2]), length({ a = 1 }), length("abc")]') == [[2, 1], 1, 3]


def test_secrets():
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    sealed = base64.b64encode(key.public_key().encrypt(b"hello", padding.PKCS1v15())).decode()
    assert value_of(f'rsadecrypt("{sealed}", {json.dumps(pem.decode())})') == "hello"
    assert bcrypt.checkpw(b"hello", value_of('bcrypt("hello", 4)').encode())


def test_files_are_read_from_the_folder(tmp_path):
    (tmp_path / "conf" / "deep").mkdir(parents=True)
    for name in ("conf/a.txt", "conf/deep/b.txt", "conf/c.bin"):
        (tmp_path / name).write_text("hi")
    expression = '[file("conf/a.txt"), filebase64("conf/c.bin"), fileexists("no"), fileset("conf", "**/*.{txt,md}")]'
    assert value_of(expression, tmp_path) == ["hi", "aGk=", False, ["a.txt", "deep/b.txt"]]


def test_a_pattern_has_a_bounded_number_of_alternatives(tmp_path):
    for name in ("7", "{a,b}"):
        (tmp_path / name).touch()
    assert value_of('fileset(".", "{1..1000}")', tmp_path) == ["7"]
    assert value_of(r'fileset(".", "\\{a,b\\}")', tmp_path) == ["{a,b}"]
    for pattern in ("{1..1001}", "{a,b}" * 40):
        with pytest.raises(Invalid, match="too many alternatives"):
            value_of(f'fileset(".", "{pattern}")', tmp_path)


@pytest.mark.parametrize("call", ["file(", "filebase64(", "fileexists(", 'fileset(".", ', "abspath(", "pathexpand("])
def test_with_no_folder_nothing_sees_the_machine(call):
    with pytest.raises(Invalid, match="filesystem functions are disabled"):
        value_of(f'{call}"~")')


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ('uper("a")', '4:12: there is no function "uper"; did you mean "upper"?'),
        ("upper([])", '4:18: the argument "text" of upper must be a string, not a list'),
        ("upper()", "upper is called as upper(text)"),
        ('format("%d", 1.5)', "must be a whole number"),
        ("true ? 1 : []", "must be of one type"),
        ("{ for v in [1, 1] : v => v }", 'the key "1" comes twice'),
        ('"a${null}"', "must be a string, not null"),
        ('"%{ if true }"', "never closed with %{ endif }"),
        ('"%{ endfor }"', "belongs to no directive"),
        ('"${A:-b}"', "write $${...}"),
        ('"a\u201d', "4:14: \u201d is a curly quote"),
        ("1 / 0", "divides by zero"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(Invalid) as caught:
        value_of(expression)
    assert message in str(caught.value)
