"""Files mean to us what they mean to the real kubectl."""

import codecs
import json
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.cli.manifests import ManifestError, parsing, read_manifests
from shunter.cli.manifests.manifest import MAX_FILE_BYTES
from shunter.cli.manifests.reading import parse_manifests
from shunter.cli.manifests.writing import dump_yaml
from shunter.sandbox.programs import ensure_programs
from tests.cli.commands import invoke


def thing(name="a", rest="spec: {note: héllo 日本 🚂}\n"):
    return f"apiVersion: example.com/v1\nkind: Thing\nmetadata:\n  name: {name}\n{rest}"


def json_thing(name="a", spec="{}"):
    return f'{{"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {{"name": "{name}"}}, "spec": {spec}}}'


SCALARS = """
    y Y n N yes Yes YES yEs no on On ON off OFF true True tRue ~ null Null NULL nUll 0 -0 +5 0755 -0755 0o17 08 09.5
    0x1F 0X1f 0b101 -0b11 1_000 1__0 _1 0_7 1e3 1E3 1e-3 1.e3 1.0 1. .5 -.5 +.5 1.10 1e20 1e21 1e400 1e 0x 0xG . + 1:30
    190:20:30 2026-01-02 2026-01-02T03:04:05Z 1.2.3 9223372036854775807 9223372036854775808 18446744073709551616
    123456789012345678901234567890 0.1e+2 = << inf nan .Nan ١٢ 4Gi 500m "on" '1e3'
""".split()  # noqa: SIM905
TAGGED = ["!!str 5", "!!int '5'", "!!float 5", "!!bool 'yes'", "!!null ''", "!!binary aGk=", "!own 5", "!own {a: 1}"]
TWO = thing("a") + "---\n" + thing("b")

ACCEPTED = {
    "scalars": thing(rest="spec:\n" + "".join(f"  k{i}: {text}\n" for i, text in enumerate(SCALARS + TAGGED))),
    "keys that are not text": thing(rest="spec: {on: a, n: b, 010: c, 1.5: d, 2026-01-02: e, '<<': f}\n"),
    "documents": "---\n# only a comment\n---\n" + thing("a") + "--- # next\n---\n\n" + thing("b") + "---\nnull\n---",
    "document end marks": thing("a") + "...\n---\n" + thing("b") + "...\n",
    "text after the document's end": thing("a") + "...\n" + thing("b"),
    "anchors": thing(rest="spec:\n  a: &x {k: [1]}\n  b: *x\n  c: &x 2\n  d: *x\n"),
    "an anchor defined again within itself": thing(rest="spec: {a: &x [&x 1], b: *x}\n"),
    "merges": thing(rest="spec:\n  a: &a {k: 1, l: 1}\n  b: &b {k: 2, m: 2}\n  c: {<<: [*a, *b], l: 3}\n"),
    "a merge below a key": thing(rest="spec:\n  a: &a {k: 1}\n  b: {k: 2, <<: *a}\n"),
    "a key twice": thing(rest="spec: {a: {b: 1}, a: {c: 2}}\n"),
    "a block without a last newline": thing(rest="spec:\n  folded: >-\n    a\n    b\n  script: |\n    echo"),
    "escapes": thing(rest='spec: {a: "\\e[31m\\u00e9\\x41\\U0001F682\\0"}\n'),
    "CRLF": (TWO + "script: |\n  a\n  b\n").replace("\n", "\r\n"),
    "CR": TWO.replace("\n", "\r"),
    "byte-order mark": codecs.BOM_UTF8 + f"---\n{TWO}".encode(),
    "UTF-16 from PowerShell": codecs.BOM_UTF16_LE + TWO.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + TWO.encode("utf-16-be"),
    "List": f"apiVersion: v1\nkind: List\nitems:\n- {json_thing('a')}\n- {json_thing('b')}\n",
    "List of one kind": "apiVersion: example.com/v1\nkind: ThingList\nitems:\n- metadata: {name: a}\n",
    "empty List": "apiVersion: v1\nkind: List\nitems: []\n---\n" + thing(),
    "JSON": json_thing(spec='{\n\t"a": [1.0, 1e3, 0.5, null, "\\ud83d\\ude82 \\ud83d \\/ \\"[,"], "b": 1, "b": 2}'),
    "JSON stream": f"\n {json_thing('a')}\n{json_thing('b')}{json_thing('c')}\n",
    "JSON in UTF-16": json_thing().encode("utf-16"),
    "JSON stream in UTF-16": codecs.BOM_UTF16_BE + f"{json_thing('a')}\r\n{json_thing('b')}".encode("utf-16-be"),
    "JSON that is not YAML": json_thing(spec=f'{{"a"\n: "\x7f\x85", "{"k" * 2000}": 1}}'),
    "JSON documents": f"{json_thing('a')}\n---\n{json_thing('b')}\n",
    "JSON with a trailing comma": json_thing(spec='{"a": 1,}'),
    "flow YAML": "{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}",
}

REFUSED = {
    "tab": (thing(rest="spec:\n\ta: 1\n"), 6, "indent with spaces"),
    "indentation, in a later document": (TWO + "list:\n  - a\n b: 1\n", 14, "not valid YAML"),
    "Markdown fence": (f"```yaml\n{thing()}```\n", 1, "Markdown fence"),
    "no-break space": (thing().replace("apiVersion: ", "apiVersion:\xa0"), 1, "no-break space"),
    "comment in JSON": ('// a job\n{\n"kind": "Thing"}', 1, "JSON has none"),
    "open quote": (thing(rest='spec: "a\n'), 5, "quoted scalar that begins at line 5"),
    "text after a separator": (thing() + "--- !tag\n" + thing(), 6, "only a comment may follow"),
    "anchor of another document": (thing(rest="a: &x 1\n---\n") + thing(rest="a: *x\n"), 11, "undefined alias 'x'"),
    "anchor within itself": (thing(rest="a: &x [*x]\n"), 5, "inside its own anchor"),
    "merge of text": (thing(rest="a: {<<: text}\n"), 5, "merges a mapping"),
    "infinity": (thing(rest="a: .inf\n"), 5, "no infinity"),
    "wrong tag": (thing(rest="a: !!int five\n"), 5, "is not a !!int"),
    "unfilled template": (thing("{{ name }}"), 4, "template"),
    "control character": (thing(rest="a: \x1b[31m\n"), 5, "control character"),
    "UTF-16 without a mark": (thing(rest="").encode("utf-16-le"), 1, "save it as UTF-8"),
    "no kind": ("# a job\napiVersion: v1\nmetadata: {name: a}\n", 2, "kind is missing"),
    "a bare list": (f"[{json_thing()}]", 1, "not a Kubernetes object"),
    "prose": (thing() + "---\nhello\n", 7, "not a Kubernetes object"),
    "items that are no list": ("apiVersion: v1\nkind: List\nitems: 5\n", 3, "items must be a list"),
    "List in a List": ("apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: List, items: []}", 4, "another"),
    "JSON cut short": ('{\n"kind": "Thing",\n"a": [1,', 3, "not valid JSON"),
}


def encoded(content):
    return content if isinstance(content, bytes) else content.encode()


def bodies(content):
    return [manifest.body for manifest in parse_manifests(encoded(content), "job.yaml")]


def go_number(digits):
    """Go prints a large float without an exponent."""
    return int(digits) if abs(int(digits)) < 1 << 63 else float(digits)


@pytest.fixture(scope="module")
def kubectl_reads():
    """Return what kubectl makes of a path, or None if it refuses. `--local` needs no server."""
    program = ensure_programs("kubectl")["kubectl"]

    def read(*arguments, stdin=b""):
        command = [program, "label", "--local", "absent-", "-o", "jsonpath={@}{'\\n'}", "-f", *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, env={}, timeout=60, check=False)
        objects = [
            json.loads(line, parse_int=go_number) for line in result.stdout.splitlines() if line.startswith(b"{")
        ]
        for each in objects:
            each["metadata"].pop("labels", None)
        return None if result.returncode else objects

    return read


def exactly(value):
    """Python's == takes True for 1, and 1.0 for 1."""
    return json.dumps(value, sort_keys=True, indent=1)


@pytest.mark.parametrize("case", ACCEPTED)
def test_file_gives_the_objects_that_kubectl_reads(kubectl_reads, case):
    expected = kubectl_reads("-", stdin=encoded(ACCEPTED[case]))
    assert expected
    assert exactly(bodies(ACCEPTED[case])) == exactly(expected)


@pytest.mark.parametrize("case", REFUSED)
def test_what_kubectl_refuses_is_refused_with_cause_and_line(kubectl_reads, case):
    content, line, cause = REFUSED[case]
    with pytest.raises(ManifestError, match=f"^job.yaml:{line}: .*{cause}"):
        bodies(content)
    assert kubectl_reads("-", stdin=encoded(content)) is None


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (thing(rest="spec: {note: héllo}\n").encode("latin-1"), "5: byte 0xe9 is not valid UTF-8"),
        (json_thing(spec='\n"héllo"').encode("latin-1"), "2: byte 0xe9 is not valid UTF-8"),
        (thing(rest="a: \ud83d.\n").encode("utf-16", "surrogatepass"), "5: byte .* is not valid UTF-16"),
        (thing(rest="a: !!binary /w==\n"), "5: .*can't decode byte 0xff"),
    ],
    ids=["YAML in Latin-1", "JSON in Latin-1", "broken UTF-16", "binary value"],
)
def test_bytes_that_cannot_be_decoded_are_refused_where_kubectl_would_alter_them(content, complaint):
    with pytest.raises(ManifestError, match=f"^job.yaml:{complaint}"):
        bodies(content)


def test_object_without_an_api_version_is_refused_as_apply_refuses_it(cluster):
    content = "kind: ConfigMap\nmetadata: {name: a}\n"
    assert "apiVersion not set" in cluster.kubectl.run("apply", "-f", "-", input=content).stderr
    with pytest.raises(ManifestError, match="apiVersion is missing"):
        bodies(content)


@pytest.mark.parametrize("recursive", [False, True])
def test_folder_gives_the_objects_that_kubectl_reads(kubectl_reads, tmp_path, recursive):
    (tmp_path / "b").mkdir()
    for index, name in enumerate(["c.yml", "a.yaml", "B.yaml", "b.json", "b/d.yaml", ".e.yaml", "f.txt", "g.YAML"]):
        (tmp_path / name).write_text(thing(f"n{index}"))
    ours = [manifest.body for manifest in read_manifests([str(tmp_path)], recursive=recursive)]
    assert ours == kubectl_reads(tmp_path, f"--recursive={recursive}")


def test_written_yaml_is_read_back_unchanged_by_kubectl(kubectl_reads):
    texts = [*SCALARS, "", " a ", "a\nb\n", "a\r\n", "a\n---\nb", "\x1b[2J", "\x9b", "\u202e", "é\n"]
    body = json.loads(json_thing()) | {"spec": {text: [text, 1, True] for text in texts if text != "<<"}}
    written = dump_yaml([body])
    assert written.replace("\n", "").isprintable()
    assert exactly(kubectl_reads("-", stdin=written.encode())) == exactly([body])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_field_knows_its_line(newline):
    rest = "spec:\n  base: &base\n    a.b/c[0]: 1\n  list:\n    - x\n    # comment\n    - <<: *base\n      own: 2\n"
    _, second = parse_manifests((thing() + "---\n" + thing(rest=rest)).replace("\n", newline).encode(), "job.yaml")
    lines = {"": 7, "spec": 11, "spec.base[a.b/c[0]]": 13, "spec.list[0]": 15, "spec.list[1].own": 18}
    merged_and_absent = {"spec.list[1][a.b/c[0]]": 13, "spec.list[1].absent.deeper": 17, "spec.listing": 11}
    assert {path: second.line_of(path) for path in lines | merged_and_absent} == lines | merged_and_absent


def test_json_fields_know_their_lines():
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": [json.loads(json_thing())]}, indent=1)
    (manifest,) = parse_manifests(f"\n{text}".encode(), "job.json")
    assert (manifest.line, manifest.line_of("metadata.name")) == (6, 10)


def test_json_stream_gives_the_lines_of_keys_and_of_a_key_given_twice():
    spec = '{\n\t"\\ud83d\\ude82": 1,\n\t"a":\n\t[\n\t\t"x"\n\t],\n\t"b": 1,\n\t"b": 2\n}'
    _, second = parse_manifests(f"{json_thing()}\n{json_thing(spec=spec)}".encode(), "job.json")
    assert [second.line_of(path) for path in ("", "spec[🚂]", "spec.a", "spec.a[0]")] == [2, 3, 4, 6]
    assert second.remarks == [(9, "'b' is given twice, so the value at line 8 is lost")]


def test_objects_share_nothing_that_came_from_an_anchor():
    (body,) = bodies(ACCEPTED["anchors"])
    body["spec"]["a"]["k"].append(2)
    assert body["spec"]["b"] == {"k": [1]}


def _chain(link):
    return thing(rest="a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} {link.format(f'*a{i}')}\n" for i in range(200)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * (MAX_FILE_BYTES + 1), "larger than 12 MiB"),
        (thing(rest="a: " + "[" * 100_000), "nested more than 100"),
        ('{"a":' * 100_000, "nested more than 100"),
        (json_thing(spec="[" * 200 + "]" * 200), "nested more than 100"),
        (_chain("[{0}]"), "nested more than 100"),
        (_chain("[{0}, {0}, {0}]"), "aliases expand to more than 8 MiB"),
        (thing(rest=f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]\n"), "aliases expand to more than 8 MiB"),
        ("---\n" * 2_000_000, "more than 500,000 lines"),
        (json_thing(spec="[" + "1,\n" * 2_000_000 + "1]"), "more than 500,000 lines"),
    ],
    ids=[
        "size",
        "YAML depth",
        "open JSON",
        "JSON depth",
        "depth by aliases",
        "alias tree",
        "aliased text",
        "---",
        "\\n",
    ],
)
def test_file_past_a_limit_is_refused(content, cause):
    with pytest.raises(ManifestError, match=cause):
        bodies(content)


FEW_VALUES = 1000
CROWDED = {
    "YAML list": lambda: thing(rest="a: [" + "1," * 3_500_000 + "]\n"),
    "YAML block": lambda: thing(rest="a:\n" + "- 1\n" * 400_000),
    "YAML keys": lambda: thing(rest="a: {" + "k," * 3_500_000 + "}\n"),
    "YAML documents": lambda: "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]\n---\n" * 20_000,
    "JSON list": lambda: json_thing(spec="[" + "1," * 3_500_000 + "1]"),
    "JSON lists": lambda: json_thing(spec="[" + "[]," * 2_500_000 + "1]"),
    "JSON stream": lambda: "{}" * 3_500_000,
}


@pytest.mark.parametrize("case", CROWDED)
def test_work_on_a_file_of_millions_of_values_ends_at_the_limit(case, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_VALUES", FEW_VALUES)
    content = encoded(CROWDED[case]())
    tracemalloc.start()
    try:
        with pytest.raises(ManifestError, match="more than 1,000 keys and values; split it"):
            bodies(content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A few copies of the text are needed. A node for each value would take a hundred times its size.
    assert peak < 6 * len(content) + 2000 * FEW_VALUES


@pytest.mark.parametrize("write", [json.dumps, lambda body: dump_yaml([body])], ids=["JSON", "YAML"])
def test_file_with_just_as_many_values_as_the_limit_is_read(write, monkeypatch):
    body = {"apiVersion": "v1", "kind": "Thing", "a": [1] * (FEW_VALUES - 7)}
    monkeypatch.setattr(parsing, "MAX_VALUES", FEW_VALUES)
    assert bodies(write(body)) == [body]
    with pytest.raises(ManifestError, match="keys and values"):
        bodies(write(body | {"a": [*body["a"], 1]}))


@pytest.mark.parametrize("command", ["lint", "render", "submit", "sandbox run"])
def test_every_command_that_reads_manifests_has_the_limit(command, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_VALUES", FEW_VALUES)
    result = invoke(*command.split(), "-", input=thing(rest=f"a: {[1] * FEW_VALUES}\n"))
    assert result.exit_code == 1
    assert "<stdin>:5: " in result.output
    assert "more than 1,000 keys and values" in result.output


def test_path_that_gives_no_file_is_named(tmp_path):
    for path, cause in ((tmp_path / "gone", "No such file"), (tmp_path, "no file that ends in"), ("https://a", "pipe")):
        with pytest.raises(ManifestError, match=f"^{path}: .*{cause}"):
            read_manifests([str(path)])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(ACCEPTED)), st.integers(0, 200), st.integers(0, 9), st.text("{}[]:,-&*!|>'\"#%?< \n\t0e\\")
)
def test_damaged_file_is_read_or_refused_but_never_crashes(case, start, length, inserted):
    content = encoded(ACCEPTED[case])
    try:
        read = bodies(content[:start] + inserted.encode() + content[start + length :])
    except ManifestError as error:
        read = error.message
    assert isinstance(read, list) or read.startswith("job.yaml:")
