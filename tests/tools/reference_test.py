import unittest

from reference import Library

TABLE = """
#define FULMEN_DETAIL_STAGE_HOOKS(HOOK, stage) \\
  HOOK(on_##stage##_end, observers)

#define FULMEN_DETAIL_HOOKS(HOOK)       \\
  HOOK(state_dict, everyone)            \\
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, train) \\
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, test)
#define FULMEN_DETAIL_NEAR_MISSES(MISS) \\
  MISS(on_end, "on_train_end")
"""

BASE = """
namespace fulmen::detail {

class Base {
 public:
  /// Inherited.
  void step() {}
  void for_the_library() {}
};

}  // namespace fulmen::detail
"""


def library(code, **more):
    top = f"#pragma once\n\n#include <fulmen/a/base.hpp>\n\nnamespace fulmen {{\n{code}\n}}  // namespace fulmen\n"
    return Library({"a.hpp": top, "a/base.hpp": BASE, "protocol/table.hpp": TABLE, **more})


def page(code):
    return library(code).refreshed("<!-- names: a.hpp -->\n\nProse.\n")


def rows(code):
    cells = [line.split(" | ") for line in page(code).splitlines() if line.startswith("| [")]
    return {name.split("`")[1]: what.strip(" |") for name, what in cells}


DECLARATIONS = {
    "f": "template <class T>\n  requires requires { T::x; }\n[[nodiscard]] std::vector<T>\nf(T a = {}) {\n  g();\n}",
    "g": "inline void g() try {\n  f();\n} catch (...) {\n  f();\n}",
    "C": "template <class T>\nconcept C = requires(T t) {\n  t.f();\n};",
    "Sink": "using Sink = void (*)(int);",
    "Base": "using detail::Base;",
    "v": "inline constexpr std::array<int, 2> v{1, 2};",
    "E": "enum class E : std::uint8_t { a, b };",
    "S": "struct S {};",
}


class Check(unittest.TestCase):
    def test_a_public_name_needs_a_comment(self):
        for name, code in DECLARATIONS.items():
            with self.subTest(name):
                self.assertEqual(library(f"/// Is.\n{code}").problems(page(f"/// Is.\n{code}")), [])
                for lacking in (code, f"// Is.\n{code}", f"/// Another's.\nvoid other();\n{code}"):
                    [problem] = library(lacking).problems(page(lacking))
                    self.assertEqual(problem, f"a.hpp: {name} is public. Give it a /// comment.")

    def test_so_do_a_public_member_and_a_macro(self):
        code = "/// Is.\nstruct S {\n  int a = 0;  ///< Is.\n  int b = 0;\n};\n#define FULMEN_X 1"
        self.assertEqual([each.split()[1] for each in library(code).problems(page(code))], ["FULMEN_X", "S::b"])

    def test_a_name_that_is_new_or_gone_makes_the_page_stale(self):
        old, new = "/// Is.\nvoid f();", "/// Is.\nvoid f();\n/// Is.\nvoid g();"
        for code, other in ((old, new), (new, old)):
            [problem] = library(code).problems(page(other))
            self.assertIn("differs from the headers", problem)

    def test_a_header_that_the_page_does_not_reach_is_found(self):
        new = "namespace fulmen::optim {\n/// Is.\nvoid f();\n}  // namespace fulmen::optim\n"
        [problem] = library("", **{"b.hpp": new}).problems(page(""))
        self.assertIn("b.hpp: optim::f is missing", problem)

    def test_a_marker_must_name_a_public_header_or_a_class(self):
        for marker in ("names: gone.hpp", "names: a/base.hpp", "members: detail::Gone"):
            with self.assertRaisesRegex(ValueError, "there is no"):
                library("").refreshed(f"<!-- {marker} -->\n")


class Page(unittest.TestCase):
    def test_prose_stays(self):
        self.assertTrue(page("/// Is.\nvoid f();").endswith("|\n\nProse.\n"))

    def test_a_kind_is_given_unless_the_name_shows_it(self):
        self.assertIn("a.hpp) (concept) | Is. |", page(f"/// Is.\n{DECLARATIONS['C']}"))
        self.assertIn("a.hpp) | Is. |", page(f"/// Is.\n{DECLARATIONS['f']}"))

    def test_what_is_not_public_is_left_out(self):
        code = "class Forward;\nstatic_assert(true);\nnamespace detail {\nvoid f();\n}  // namespace detail"
        self.assertEqual(rows(code), {})

    def test_a_class_has_its_first_sentence_and_public_members(self):
        code = """
/// Does a
/// thing. And more.
class A : public detail::Base, public std::exception, detail::Hidden {
  int hidden_;

 public:
  /// Is.
  enum class Way : int {
    up,    ///< Is, too.
    down,  ///< Is.
  };
  explicit A(int a) : hidden_{a} {}
  A& operator=(const A&) = delete;
  ~A() = default;
  /// Is.
  State state_dict() const { return {}; }
  friend bool operator==(const A&, const A&) = default;

 private:
  void secret() {}
};"""
        members = "`Way` (`up`, `down`), `state_dict()`, `operator==`, `step()`, those of `std::exception`"
        self.assertEqual(rows(code), {"A": f"Does a thing. Has {members}."})

    def test_a_callbacks_hooks_are_no_members(self):
        code = "/// Is.\nstruct A {\n  void on_test_end() {}\n  State state_dict();\n  /// Is.\n  int best();\n};"
        self.assertEqual(rows(code)["A"], "Is. Has `best()`.")

    def test_hooks_come_from_the_table(self):
        code = "/// Is.\nnamespace hooks {\nFULMEN_DETAIL_HOOKS(FULMEN_DETAIL_HOOK)\n}  // namespace hooks"
        expected = "`on_test_end`, `on_train_end`, `state_dict`. Near misses, which are never called: `on_end`"
        self.assertEqual(rows(code)["hooks"], f"Is. Has {expected}.")


if __name__ == "__main__":
    unittest.main()
