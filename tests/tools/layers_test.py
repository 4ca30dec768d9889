import unittest

import layers

PAGE = """
## Folders

| Under `include/fulmen/` | Holds |
|---|---|
| `trainer.hpp`, `policies/` | The top, unlike `core/` |
| `loops/` | The middle |
| `core/`, `policies/concept.hpp` | The bottom |

## Next

| `other/` | Another table |
"""


def problems(**includes):
    headers = {
        name.replace("__", "/") + ".hpp": "".join(f"#include <fulmen/{each}.hpp>\n" for each in included)
        for name, included in includes.items()
    }
    return layers.header_problems(headers, layers.read_table(PAGE))


class Layers(unittest.TestCase):
    def test_includes_may_point_down_or_sideways(self):
        self.assertEqual(problems(trainer=["policies/cpu", "loops/fit"], loops__fit=["policies/concept"]), [])

    def test_an_include_that_points_up_is_named(self):
        [problem] = problems(loops__fit=["policies/cpu", "core/errors"])
        self.assertIn("loops/fit.hpp includes policies/cpu.hpp", problem)

    def test_a_cycle_within_one_row_is_found(self):
        [problem] = problems(core__a=["core/b"], core__b=["core/a"])
        self.assertIn("include each other", problem)

    def test_a_new_folder_needs_a_row(self):
        [problem] = problems(other__new=[])
        self.assertIn("has no row", problem)

    def test_a_relative_include_cannot_pass_the_check_by(self):
        [problem] = layers.header_problems({"core/a.hpp": '#include "../trainer.hpp"'}, layers.read_table(PAGE))
        self.assertIn("Write <fulmen/...>", problem)

    def test_users_are_shown_public_headers_only(self):
        self.assertEqual(layers.user_problems("page", "<fulmen/data.hpp>"), [])
        self.assertEqual(len(layers.user_problems("page", "<fulmen/data/pass.hpp>")), 1)


if __name__ == "__main__":
    unittest.main()
