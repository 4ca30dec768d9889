"""The project's own checks must be able to fail."""

import gzip
import hashlib
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import compile_fail
import docs
import fashion_mnist
import grouping


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="fulmen tést ")))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


class Grouping(InFolder):
    def test_a_namespace_keeps_a_file_apart_and_an_alias_does_not(self):
        plain = self.write("plain.cpp", "namespace {\n}\n")
        alias = self.write("alias.cpp", "namespace fs = std::filesystem;\n")
        named = self.write("named.cpp", "namespace fulmen::detail {\n}\n")
        self.assertEqual(grouping.split([plain, alias, named], 10), [[plain, alias], [named]])


class CompileFail(InFolder):
    def case(self, name, mistake, corrected=""):
        text = f"// expect-error: .*no step\n#ifdef CORRECTED\n{corrected}\n#else\n{mistake}\n#endif\n"
        return self.write(name, text)

    def test_only_the_expected_first_error_passes(self):
        expected = 'static_assert(false, "fulmen: no step");'
        wrong = ["", f"int x = y;\n{expected}", expected.replace("no step", "other"), expected.replace("fulmen:", "")]
        for name in ("clang", "gcc"):
            checker = compile_fail.Checker(name, compile_fail.flags_without_libtorch(), self.folder)
            self.assertEqual(compile_fail.check_mistake(checker, self.case("a.cpp", expected)), "")
            for mistake in wrong:
                self.assertNotEqual(compile_fail.check_mistake(checker, self.case("a.cpp", mistake)), "", mistake)

    def test_a_control_that_warns_is_singled_out(self):
        checker = compile_fail.Checker("clang", compile_fail.flags_without_libtorch(), self.folder)
        good, bad = self.case("good.cpp", "", "void f() {}"), self.case("bad.cpp", "", "void f() { int unused; }")
        problems = compile_fail.check_controls(checker, [good, bad])
        self.assertEqual(problems[good], "")
        self.assertIn("unused", problems[bad])


class Docs(InFolder):
    def test_a_stale_snippet_is_found_and_refreshed(self):
        self.write("a.cpp", "{\n  // [use]\n  fit();\n  // [/use]\n}\n")
        text = "<!-- snippet: a.cpp use -->\n```cpp\nold();\n```\n"
        self.assertEqual(docs.refreshed(text, self.folder), text.replace("old", "fit"))
        self.assertEqual(docs.problems(self.write("a.md", text.replace("old", "fit")), self.folder), [])
        for wrong in (text, text.replace("use", "gone"), text.replace("a.cpp", "b.cpp")):
            self.assertEqual(len(docs.problems(self.write("a.md", wrong), self.folder)), 1, wrong)
        apart = docs.problems(self.write("a.md", text.replace("-->", "-->\n")), self.folder)
        self.assertIn("must stand on the line before", apart[-1])

    def test_a_snippet_shows_only_what_a_user_writes(self):
        self.write("a.cpp", "// [use]\n[[no_unique_address]] detail::NamedOnly named_only{};\nCHECK(a);\n// [/use]\n")
        [problem] = docs.problems(
            self.write("a.md", "<!-- snippet: a.cpp use -->\n```cpp\nCHECK(a);\n```\n"), self.folder
        )
        self.assertIn("a test's own code", problem)

    def test_cpp_without_a_source_is_refused(self):
        for fence in ("```cpp", "  ```cpp", "```C++", "~~~cpp"):
            [problem] = docs.problems(self.write("a.md", f"{fence}\nfit();\n```\n"))
            self.assertIn("never compiled", problem)
        self.assertEqual(docs.problems(self.write("a.md", "```cmake\nproject(a)\n```\n")), [])

    def test_a_build_file_gives_snippets_too(self):
        self.write("meson.build", "before\n# [use]\nproject()\n# [/use]\n")
        text = "<!-- snippet: meson.build use -->\n```meson\nold()\n```\n"
        self.assertEqual(docs.refreshed(text, self.folder), text.replace("old", "project"))

    def test_broken_links_are_found(self):
        page = self.write("a.md", "# A `Run`\n[a](a.md#a-run) [b](b.md) [c](#gone) `[&](int)` [d](https://a.invalid)")
        self.assertEqual(docs.problems(page), ["broken link: b.md", "broken link: #gone"])


class Download(InFolder):
    def fetch(self, served):
        (self.folder / "a.gz").write_bytes(served)
        with (
            mock.patch.dict(os.environ, FASHION_MNIST_URL=self.folder.as_uri(), PATH=""),  # so there is no apt-get
            mock.patch.dict(fashion_mnist.SHA256, {"a.gz": hashlib.sha256(b"pixels").hexdigest()}, clear=True),
        ):
            fashion_mnist.fetch(self.folder / "cache")

    def test_a_good_download_is_kept(self):
        self.fetch(gzip.compress(b"pixels"))
        self.assertEqual(gzip.decompress((self.folder / "cache/a.gz").read_bytes()), b"pixels")

    def test_a_bad_download_leaves_nothing(self):
        for served in (gzip.compress(b"other"), gzip.compress(b"pixels")[:-9], b"<html>"):
            with self.assertRaisesRegex(SystemExit, "FASHION_MNIST_DIR"):
                self.fetch(served)
            self.assertEqual(os.listdir(self.folder), ["a.gz"])


if __name__ == "__main__":
    unittest.main()
