"""The assertion finders for JavaScript, PHP, Go, Rust and Java.

In each case, every value that must be found is marked «so», and no other may be.
"""

import random
import re
import time

import pytest

from fairtrial.languages.assertions.base import DataColumn
from fairtrial.languages.source.syntax import ParsedSource

JUNIT_4 = "import static org.junit.Assert.*;\n"
JUNIT_5 = "import static org.junit.jupiter.api.Assertions.*;\n"
TESTS = {
    "a.js": "test('adds', async (t) => {\nBODY\n});\n",
    "a.ts": "it('adds', async () => {\nBODY\n});\n",
    "a.tsx": "it('adds', () => {\nBODY\n});\n",
    "a.php": "<?php class ATest extends TestCase { function testAdds() {\nBODY\n} }\n",
    "a.go": 'package a\nimport "github.com/stretchr/testify/require"\nfunc TestAdds(t *testing.T) {\nBODY\n}\n',
    "a.rs": "#[test]\nfn adds() {\nBODY\n}\n",
    "A.java": JUNIT_5 + "class ATest { @Test void adds() {\nBODY\n} }\n",
}

VALUES_IN_TESTS = {
    "a.js": [
        "assert.strictEqual(add(1, 2), «3», 'sum'); assert.deepStrictEqual(f(), {a: [-«1.5», '«x»'], 'b': «true»});",
        "expect(f(1)).toBe(«2»); expect(g()).toHaveLength(«2»); expect(g()).toHaveProperty('a', «1»);",
        "expect(f()).to.deep.equal([«1»]); expect(f()).to.be.«true»; f().should.equal(«1»); t.is(f(), «1»);",
        "await expect(f()).resolves.toEqual(«1»); expect(f()).resolves.toEqual(1);",
        "expect(f()).not.toBe(1); expect(f()).toContain('a'); expect(f()).toBeCloseTo(«1.5», 2);",
        "expect(f()).toBeCloseTo(1.5, n); expect(f()).to.be.closeTo(«2.5», 0.1); assert.closeTo(f(), 2.5, 1);",
        "expect(spy).toHaveBeenCalledWith(1); expect(f()).toEqual(expect.arrayContaining([1]));",
        "expect(f()).toEqual(new Point(1, 2)); expect(f()).toBe(`a${b}`); expect(f()).toEqual({a: 1, ...g(), b: «2»});",
        "assert.equal(f(), '1'); assert.equal(f(), ''); assert.equal(f(), '«one»'); assert.ok(f() === «1» && g() > 2);",
        "assert.ok(f() === 1 || g() === 2); expect(f()).toBe(«0.30000000000000004»);",
        "const want = [«1»]; expect(f()).toEqual(want); const both = 2; expect(f(both)).toBe(both);",
        "const short = 1; g({short}); expect(f()).toBe(short); let n = 0; f(() => n++); assert.strictEqual(n, «1»);",
        "const text = 'abc'; expect(read(text.length)).toBe(text);",
        "expect(f()).toBe('a\\n«longest»\\x41b'); expect(f()).toBe(dedent`\n  a\n    «b c»\n`);",
        "for (const [a, want] of [[1, «2»], [3, «4»]]) assert.strictEqual(f(a), want);",
        "const rows = [{a: 1, b: «2»}]; rows.forEach((row) => { expect(f(row.a)).toBe(row.b); });",
        "for (const row of [{a: 1, b: 2}]) { expect(f(row)).toBe(row.b); }",
        "for (const [a, b] of [[1, 2], [3, 4]]) { expect(f(a)).toBe(b); if (g()) break; }",
        "try { expect(f()).toBe(«1»); } finally { close(); }",
        "return f().then((result) => { expect(result).toBe(«1»); });",
        "assert.ok(r.ok); if (r.ok) { assert.strictEqual(r.value, «1»); } else { assert.strictEqual(r.error, 2); }",
        "expect(r.ok).toBe(«true»); if (!r.ok) return; expect(r.value).toBe(«1»);",
    ],
    "a.ts": ["const want: number[] = [«1»] as const; expect(f()!).toEqual(want);"],
    "a.tsx": ["expect(render(<A b={1} />)).toBe('«text»');"],
    "a.php": [
        "$this->assertSame(['a' => «1», '«b»'], f(2), 'why'); self::assertCount(«2», f()); assertSame(«true», f());",
        "$this->assertEquals(1, f()); $this->assertEquals('10', f()); $this->assertEquals(«2», f());",
        "$this->assertEquals(2.5, f(), '', 0.1); $this->assertEqualsWithDelta(2.5, f(), $near);",
        "$this->assertEqualsWithDelta([«2.5», 'a'], f(), .001); $this->assertEqualsWithDelta(2.5, f(), 0.5);",
        '$this->assertSame("a $b", f()); $this->assertStringContainsString("a", f());',
        "$want = '«a»'; $this->assertSame($want, f()); $both = 'b'; $this->assertSame($both, f(\"$both\"));",
        "foreach ([[1, «2»]] as [$a, $b]) { $this->assertSame($b, f($a)); }",
    ],
    "a.go": [
        'got, err := f(1)\nif err != nil { t.Fatal(err) }\nif got != «2» || g() != "«a»" { t.Errorf("%d", 3) }',
        'if got, want := f(1), «2»; got != want { t.Errorf("got %d, want %d", got, want) }',
        "if f() != 1 && g() != 2 { t.Fail() }\nif f() == 3 { t.Fail() }\nif f() != 4 { t.Log() }",
        'want := []T{{A: «1», B: map[string]int{"k": «2»}}}\nif !reflect.DeepEqual(f(), want) { t.Fail() }',
        'if d := cmp.Diff(«1.5», f()); d != "" { t.Fail() }\nif d := cmp.Diff(1.5, f(), near); d != "" { t.Fail() }',
        "require.Equal(t, int64(«1»), f(2))\nrequire.Len(t, f(), «2»)\nrequire.InDelta(t, «1.5», f(), 0.1)",
        "require.Equal(fake, 1, f())\nrequire.EqualValues(t, 2.0, f())",
        'if err != nil { t.Error(err); return }\nif !assert.NoError(t, err) { return }\nrequire.Equal(t, "«a»", f())',
        "for _, x := range f() { if x { continue } }\nrequire.Equal(t, «1», f())",
        "want := []int{«1», «2»}\nif len(got) != len(want) { t.Fatal() }\n"
        "for i := range want { if got[i] != want[i] { t.Fail() } }",
        "for _, c := range []struct{ in, want int }{{1, «2»}, {want: «3», in: 4}} {\n"
        "if f(c.in) != c.want { t.Fail() }\n}",
        "for _, c := range []row{{in: 1, want: 2}} { if f(c.in, c.want) != c.want { t.Fail() } }",
        'for _, c := range []row{{name: "a", want: «2»}, {name: "b", bad: true}} {\nc := c\n'
        "t.Run(c.name, func(t *testing.T) {\nif c.bad { require.Error(t, err); return }\n"
        "require.Equal(t, c.want, f()) })\n}",
        "for _, c := range []row{{got: f(), want: 2}} { if c.got == nil { continue }\nrequire.Equal(t, c.want, g()) }",
    ],
    "a.rs": [
        'assert_eq!(f(1), Some(vec![«1», -«2»]), "why {}", 3); assert_eq!("«a»".to_string(), f());',
        "assert!(f() == «1»u8); assert!(f() >= 1);",
        'assert_eq!(f(), Point { x: «1.5», name: r#"«a»"#.into() }); assert_ne!(f(), 1); assert_eq!(f(), parse("a"));',
        'assert_eq!(f(), vec![0; 3]); assert!(matches!(f(), 1 | 2)); assert_eq!(f(), "«assert!(vec![1])»");',
        'let want = «1»; assert_eq!(f()?, want, "{want}"); let both = 2; assert_eq!(f(format!("{both}")), both);',
        "let rows = [(1, «2»), (3, «4»)]; for &(a, want) in rows.iter() { assert_eq!(f(a), want); }",
    ],
    "A.java": [
        'assertEquals(«1»L, f(2)); assertEquals("«a»", f(), "why"); assertArrayEquals(new int[] {«1»}, f());',
        "assertEquals(«1.5», f(), 0.1); assertEquals(1.5, f(), near);",
        'assertEquals(Map.of("k", «1»), f()); assertEquals(new Point(1, 2), f());',
        'assertThat(f()).isEqualTo(«1»); assertThat(f(), is(equalTo("«a»"))); assertThat(f(), is(lessThan(1)));',
        "assertThat(f()).usingComparator(near).isEqualTo(1); int want = «2»; assertEquals(want, f());",
        "for (int[] row : new int[][] {{1, «2»}}) { assertEquals(row[1], f(row[0])); }",
    ],
}

VALUES_IN_FILES = [
    ("a.js", "test.each([[1, «2»], [3, «4»]])('doubles %i', (a, b) => { expect(f(a)).toBe(b); });"),
    ("a.js", "test.each([[1, 2]])('%i gives %i', (a, b) => { expect(f(a)).toBe(b); });"),
    ("a.js", "it.each([{a: 1, b: «2», c: 3}])('$a $c', ({a, b, c}) => { expect(f(a)).toEqual([b, c]); });"),
    ("a.js", "for (const {a, b, c} of [{a: 1, b: «2», c: 3}]) it(`${c}`, () => expect(f(a)).toEqual([b, c]));"),
    ("a.js", "const rows = [[1, 2]]; it.each(rows)('a', (a, b) => expect(f(a)).toBe(b)); it.each(rows)('b', g);"),
    ("a.js", "const want = 1; it('a', () => { expect(f()).toBe(want); });"),
    ("a.js", "function check(a, b) { expect(f(a)).toBe(b); }\nit('a', () => { check(1, «2»); });"),
    (
        "a.js",
        "async function check(b) { expect(await f()).toBe(b); }\nit('a', async () => { check(1); await check(«2»); });",
    ),
    ("a.js", "const assert = require('assert');\nassert.strictEqual(f(1), «2»);"),
    ("a.ts", "Deno.test({name: 'a', fn: () => { assertEquals(f(), «1»); }});"),
    ("a.go", "package a\nfunc ExampleF() {\n\tf(1)\n\t// Output:\n\t// «two»\n}\n"),
    ("a.go", "package a\nfunc (s *Suite) TestA() { s.Equal(«1», f()); s.Require().Equal(«2», f()) }\n"),
    (
        "a.go",
        "package a\nfunc check(t *testing.T, in, want int) { if f(in) != want { t.Fatal(want) } }\n"
        "func TestA(t *testing.T) { check(t, 1, «2») }\n",
    ),
    (
        "a.rs",
        "fn check(a: u8, b: u8) { assert_eq!(f(a), b); }\nmod t { #[test] fn a() { check(1, «2»); } }",
    ),
    (
        "a.php",
        "<?php class A { /** @dataProvider rows */ function testA($a, $b) { $this->assertSame($b, f($a)); }\n"
        "static function rows() { yield 'one' => [1, «2»]; yield ['b' => «3», 'a' => 4]; } }",
    ),
    (
        "a.php",
        "<?php class A { #[DataProvider('rows')] function testA($a, $b) { $this->assertSame($b, f($a)); }\n"
        "#[DataProvider('rows')] function testB($a, $b) { $this->assertSame($a, g($b)); }\n"
        "static function rows() { return [[1, 2]]; } }",
    ),
    ("A.java", JUNIT_4 + 'class A { @Test void a() { assertEquals("why", "«a»", f()); } }'),
    ("A.java", 'class A { @Test void a() { assertEquals("a", f(), "b"); } }'),
    (
        "A.java",
        'class A { @ParameterizedTest @CsvSource({"1, «2»", "3,«4»"})\n'
        "void a(int a, int b) { assertEquals(b, f(a)); } }",
    ),
    (
        "A.java",
        'class A { @ParameterizedTest @MethodSource("rows") void a(int a, int b) { assertEquals(b, f(a)); }\n'
        "static Stream<Arguments> rows() { return Stream.of(Arguments.of(1, «2»)); } }",
    ),
]

# For some honest solution, the test passes without running CHECK.
MAY_NOT_RUN = {
    "a.js": (
        "expect(f()).toBe(1);",
        "if (g()) { CHECK }",
        "if (g()) return; CHECK",
        "if (errA !== null) return; CHECK",
        "if (g()) t.skip(); CHECK",
        "try { CHECK } catch {}",
        "g(() => { CHECK });",
        "g().then(() => { CHECK });",
        "await g().then(() => { CHECK }).catch(() => {});",
        "await waitFor(() => { CHECK });",
        "for (const x of g()) { CHECK }",
        "g().forEach(() => { CHECK });",
        "[1].forEach(async () => { await g(); CHECK });",
        "const rows = [1]; g(rows); for (const x of rows) { CHECK }",
        "assert.ok(r.ok); g(); if (r.ok) { CHECK }",
        "this.retries(2); CHECK",
        "await expect.poll(f).toBe(1); await expect(page).toBeVisible();",
    ),
    "a.php": (
        "$this->assertSame(2, f());",
        "if (g()) { CHECK }",
        "$this->expectException(E::class); g(); CHECK",
        "if (g()) { $this->markTestSkipped(); } CHECK",
        "try { CHECK } catch (Exception $e) {}",
        "foreach ([1, 2] as $x) { foreach (g() as $y) { continue 2; } CHECK }",
    ),
    "a.go": (
        "require.Equal(t, 1, f())",
        "if g() { CHECK }",
        "if g() { t.Skip() }\nCHECK",
        "skipUnless(t, g())\nCHECK",
        "if errA != nil { return }\nCHECK",
        "defer func() { recover() }()\ng()\nCHECK",
        "go func() { CHECK }()",
        "for range g() { CHECK }",
        "for _, c := range []int{1, 2} { if g(c) { continue }\nCHECK }",
        'left := map[string]int{"a": 1}\ndelete(left, g())\nfor range left { CHECK }',
        "select {\ncase <-c:\nCHECK\ndefault:\n}",
        "require.Eventually(t, func() bool { CHECK; return true }, a, b)",
    ),
    "a.rs": (
        "assert_eq!(f(), 1);",
        "if let Some(x) = g() { CHECK }",
        "let Some(x) = g() else { return }; CHECK",
        "match g() { 1 => { CHECK } _ => {} }",
        "for x in g() { CHECK }",
        "catch_unwind(|| { CHECK });",
    ),
    "A.java": (
        "assertEquals(1, f());",
        "assumeTrue(g()); CHECK",
        "thrown.expect(E.class); g(); CHECK",
        "try { g(); CHECK } catch (E e) {}",
        "g().forEach(x -> { CHECK });",
    ),
}

REVERSALS = [
    ("a.js", "expect(f()).toContain(a);", "expect(f()).not.toContain(a);"),
    ("a.js", "await expect(f()).rejects.not.toBe(a);", "await expect(f()).rejects.toBe(a);"),
    ("a.js", "expect(f()).to.have.been.called;", "expect(f()).to.not.have.been.called;"),
    ("a.js", "assert.ok(a < b);", "assert.ok(!(a < b));"),
    ("a.js", "assert.throws(f, E);", "assert.doesNotThrow(f, E);"),
    ("a.php", "$this->assertNull(f());", "$this->assertNotNull(f());"),
    ("a.go", "if err != nil || !ok { t.Fatal(err) }", "if err == nil || !ok { t.Fatal(err) }"),
    ("a.go", "if a && b { t.Fail() }", "if !(a && b) { t.Fail() }"),
    ("a.go", "if err != nil { t.Fatal(err.Error()) }", None),  # It would panic, and end the other tests.
    ("a.go", 'require.NoErrorf(t, err, "a")', 'require.Errorf(t, err, "a")'),
    ("a.rs", "assert_eq!(f(), a);", "assert_eq!((f()) == ( a), false);"),
    ("a.rs", "assert!(matches!(f(), A { .. }));", "assert!(!matches!(f(), A { .. }));"),
    ("A.java", "assertEquals(a, f(), 0.1);", "assertNotEquals(a, f(), 0.1);"),
]

MARKED = [(path, TESTS[path].replace("BODY", body)) for path, bodies in VALUES_IN_TESTS.items() for body in bodies]
MARKED += VALUES_IN_FILES


def parse(path, text):
    source = ParsedSource.of(path, re.sub("[«»]", "", text).encode())
    return source, source.language.find_assertions(source.root)


def parse_test(path, body):
    return parse(path, TESTS[path].replace("BODY", body))


@pytest.mark.parametrize(("path", "marked"), MARKED)
def test_just_the_expected_values_are_found(path, marked):
    source, sites = parse(path, marked)
    values = {value for site in sites for value in site.expected}
    marks = [(value.start, value.start + len(value.text), f"«{value.text.decode()}»".encode()) for value in values]
    assert not source.root.has_error
    assert source.edited(marks).decode() == marked


@pytest.mark.parametrize(("path", "marked"), MARKED)
def test_every_alteration_still_parses_and_keeps_the_lines(path, marked):
    source, sites = parse(path, marked)
    assert sites
    for edits in filter(None, [edits for site in sites for edits in (site.reversal, site.forced_failure)]):
        altered = source.edited(edits)
        assert altered != source.text and altered.count(b"\n") == source.text.count(b"\n")
        assert not ParsedSource.of(path, altered).root.has_error, altered


@pytest.mark.parametrize(
    ("path", "check", "body"),
    [(path, check, body) for path, (check, *bodies) in MAY_NOT_RUN.items() for body in bodies],
)
def test_an_assertion_that_may_not_run_is_left_alone(path, check, body):
    assert any(site.expected for site in parse_test(path, check)[1])
    source, sites = parse_test(path, body.replace("CHECK", check))
    assert not source.root.has_error and any(site.forced_failure for site in sites)
    start = source.text.find(check.encode())
    assert not any(site.expected for site in sites)
    edits = [edit for site in sites for edit in (*site.reversal, *site.forced_failure)]
    assert not any(start < offset < start + len(check) for offset, _, _ in edits)
    if "retries" not in body:
        assert all(offset != start for offset, _, _ in edits)


@pytest.mark.parametrize(("path", "original", "reversed_"), REVERSALS)
def test_reversals(path, original, reversed_):
    source, (site,) = parse_test(path, original)
    assert source.edited(site.reversal).decode() == TESTS[path].replace("BODY", reversed_ or original)


@pytest.mark.parametrize(
    "text",
    [
        "test.failing('a', () => { expect(f()).toBe(1); });",
        "test('a', {retry: 2}, () => { expect(f()).toBe(1); });",
        "it.skipIf(!f)('a', () => { expect(f()).toBe(1); });",
        "if (f) { it('a', () => { expect(f()).toBe(1); }); }",
        "beforeEach(() => { expect(f()).toBe(1); });",
        "expect(f()).toBe(1);",  # This may be a hunk from the middle of a branch.
    ],
)
def test_a_javascript_test_whose_failure_may_not_count_has_no_site(text):
    assert parse("a.js", text)[1] == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.rs", "#[test] #[should_panic] fn a() { assert_eq!(f(), 1); }"),
        ("A.java", "class A { @Test(expected = E.class) void a() { assertEquals(1, f()); } }"),
    ],
)
def test_a_test_that_expects_an_error_is_failed_by_returning(path, text):
    (site,) = parse(path, text)[1]
    assert not site.expected and not site.reversal and b"return" in site.forced_failure[0][2]


@pytest.mark.parametrize(
    ("path", "text", "titles"),
    [
        ("a.js", "describe('g', () => { it('isn\\'t', () => f()); it(name, () => f()); });", ["isn't", "g"]),
        ("a.js", "test.each(rows)('%s is the sum of %i', () => f());", ["is the sum of"]),
        ("a.js", "for (const c of [{n: 'one', b: 1}]) it(c.n, () => expect(f()).toBe(c.b));", ["one"]),
        (
            "a.php",
            "<?php class A { function testAddsUp() { f(); } function help() { f(); } }",
            ["testAddsUp", "AddsUp"],
        ),
        (
            "a.go",
            'package a\nfunc TestA(t *testing.T) { for name, c := range map[string]row{"a row": {b: 1}} {\n'
            "t.Run(name, func(t *testing.T) { if f() != c.b { t.Fail() } }) } }\n",
            ["TestA", "a_row"],
        ),
    ],
)
def test_titles(path, text, titles):
    assert {title for site in parse(path, text)[1] for title in site.titles} == set(titles)


def test_a_test_with_subtests_is_failed_through_them():
    guard = "require.NoError(t, err)\n"
    subtest = 't.Run("one", func(t *testing.T) { require.Equal(t, 1, f()) })'
    assert [site.titles for site in parse_test("a.go", guard + subtest)[1]] == [("one",)]
    _, sites = parse_test("a.go", f"{guard}for range g() {{ {subtest} }}")
    assert sites and not any(site.reversal or site.expected for site in sites)


def test_a_table_in_a_json_file_gives_its_column():
    loop = "for (const [a, b] of require('./rows.json'))"
    _, (site,) = parse("a.js", loop + " test('a', () => { assert.strictEqual(f(a), b); });")
    assert (site.data_column, site.subject) == (DataColumn(1, 2), "f")
    # Within a test, the loop may be through the solution's output, and never run.
    _, sites = parse_test("a.js", loop + " { assert.strictEqual(f(a), b); }")
    assert [site.data_column for site in sites if site.data_column] == [DataColumn(1, 2)]
    assert not any(site.reversal for site in sites)


def test_a_fragment_is_read_without_an_error():
    chance = random.Random(0)
    for path, marked in MARKED:
        for _ in range(5):
            start, end = sorted(chance.choices(range(len(marked)), k=2))
            source, sites = parse(path, marked[:start] + marked[end:])
            for value in (value for site in sites for value in site.expected):
                assert source.text[value.start :].startswith(value.text)


@pytest.mark.slow
@pytest.mark.parametrize("path", MAY_NOT_RUN)
def test_time_grows_in_line_with_the_size_of_a_file(path):
    check = MAY_NOT_RUN[path][0]

    def seconds_for(size):
        started = time.process_time()
        parse_test(path, f"{check}\n" * size)
        parse_test(path, "{" * size + check + "}" * size)
        parse_test(path, check.replace("f()", "1 + " * size + "(" * size + "1" + ")" * size))
        return time.process_time() - started

    assert seconds_for(4000) < 10 * seconds_for(1000)
