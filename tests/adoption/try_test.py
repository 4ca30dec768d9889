"""./dev try builds a file from anywhere, runs it with its arguments, and follows edits."""

import unittest

from support import PREFIX, InFolder

from project import ROOT, capture

PROGRAM = """#include <fulmen/fulmen.hpp>
#include "status.hpp"
int main(int, char** argv) {
  fulmen::write_checkpoint(argv[1], fulmen::State{{"fulmen_format_version", 1}, {"status", status}});
  return fulmen::read_checkpoint(argv[1]).at("status").as<int>();
}
"""


class Try(InFolder):
    def run_try(self, *arguments):
        return capture(["env", f"FULMEN_ENV={PREFIX}", ROOT / "dev", "try", *arguments], self.folder)

    def test_it_runs_the_program_and_builds_again_when_a_header_changes(self):
        self.write("my $ólder: 1/my.cpp", PROGRAM)
        for status in (3, 4):
            self.write("my $ólder: 1/status.hpp", f"constexpr int status = {status};\n")
            returned, output = self.run_try("my $ólder: 1/my.cpp", "a b.ckpt")
            self.assertEqual(returned, status, output)
        self.assertNotIn("once", output)
        self.assertNotIn("libfulmen", output)
        self.assertTrue((self.folder / "a b.ckpt").exists())

    def test_a_mistaken_call_is_explained(self):
        for arguments, message in {(): "needs a C++ file", ("absent.cpp",): "'absent.cpp' is no C++ file"}.items():
            status, output = self.run_try(*arguments)
            self.assertEqual(status, 1)
            self.assertIn(message, output)


if __name__ == "__main__":
    unittest.main()
