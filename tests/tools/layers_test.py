import unittest

import layers

PAGE = """
## Layers

| Layer | Folders | Hold |
|---|---|---|
| 2 | `policies/devices/`, `callbacks/` | The top, unlike `base/` |
| 1 | `run/` | The middle |
| 0 | `base/` | The bottom |

## Next

| 3 | `other/` | Another table |
"""


def check(headers):
    return layers.header_problems(headers, layers.read_table(PAGE))


def problems(**includes):
    return check(
        {
            name.replace("__", "/") + ".hpp": "".join(f"#include <fulmen/{each}.hpp>\n" for each in included)
            for name, included in includes.items()
        }
    )


class Layers(unittest.TestCase):
    def test_includes_may_point_down_or_stay_in_their_folder(self):
        self.assertEqual(problems(public=["callbacks/bar"], run__fit=["base/os/file", "run/position"]), [])

    def test_an_include_that_points_up_is_named(self):
        [problem] = problems(run__fit=["policies/devices/cpu", "base/errors"])
        self.assertIn("run/fit.hpp includes policies/devices/cpu.hpp", problem)

    def test_folders_of_one_layer_do_not_include_each_other(self):
        [problem] = problems(callbacks__bar=["policies/devices/cpu"])
        self.assertIn("neither in callbacks/ nor in a lower layer", problem)

    def test_no_folder_includes_a_public_header(self):
        [problem] = problems(callbacks__bar=["public"])
        self.assertIn("includes public.hpp", problem)

    def test_a_public_header_only_gathers(self):
        gathers = "#pragma once\n\n// All.\n\n#include <fulmen/run/fit.hpp>\n"
        self.assertEqual(check({"public.hpp": gathers}), [])
        [problem] = check({"public.hpp": gathers + "int count;\n"})
        self.assertIn("may only include others", problem)

    def test_posix_stays_in_one_folder(self):
        text = "#include <unistd.h>\n#include <sys/stat.h>\n#include <fmt/format.h>\n#include <mpi.h>\n"
        self.assertEqual(check({"base/os/file.hpp": text}), [])
        self.assertEqual(len(check({"base/text.hpp": text})), 2)

    def test_a_cycle_within_one_folder_is_found(self):
        [problem] = problems(base__a=["base/b"], base__b=["base/a"])
        self.assertIn("include each other", problem)

    def test_a_source_belongs_to_a_part(self):
        [problem] = check({"base/text.cpp": ""})
        self.assertIn("never compiled", problem)

    def test_a_new_folder_needs_a_row(self):
        [problem] = problems(other__new=[])
        self.assertIn("in no folder", problem)

    def test_a_relative_include_cannot_pass_the_check_by(self):
        [problem] = check({"base/a.hpp": '#include "../trainer.hpp"'})
        self.assertIn("Write <fulmen/...>", problem)

    def test_users_are_shown_public_headers_only(self):
        self.assertEqual(layers.user_problems("page", "<fulmen/data.hpp>"), [])
        self.assertEqual(len(layers.user_problems("page", "<fulmen/data/pass.hpp>")), 1)


if __name__ == "__main__":
    unittest.main()
