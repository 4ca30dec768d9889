"""A file that defines only a callback must not pay for all of LibTorch."""

import os
import subprocess
import unittest

from compile_fail import flags_without_libtorch
from grouping import reach
from project import ROOT, compiler

CALLBACK = """
#include <fulmen/context.hpp>
struct Stop { void on_train_batch_end(fulmen::RunContext& run) { run.request_stop(); } };
"""


def included_by(source):
    frontend = f"-isystem{os.environ['CONDA_PREFIX']}/include/torch/csrc/api/include"
    command = [compiler("clang"), *flags_without_libtorch(), frontend, "-Qunused-arguments", "-fsyntax-only", "-H"]
    return subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True, check=True).stderr


class Headers(unittest.TestCase):
    def test_a_callback_compiles_without_the_frontend(self):
        headers = included_by(CALLBACK)
        self.assertIn("ATen/core/Tensor.h", headers)
        for heavy in ("torch/torch.h", "torch/nn/module.h", "ATen/ATen.h"):
            self.assertNotIn(heavy, headers)

    def test_no_public_header_brings_what_is_compiled_once(self):
        brought = "\n".join(map(str, reach(ROOT.glob("include/fulmen/*.hpp"))))
        self.assertIn("graph/engine.hpp", brought)
        for inner in (
            "graph/ir/",
            "graph/backends/cpu/",
            "formats/torch/",
            "arrow/",
            "curl/",
            "onnx_pb.h",
            "png.h",
            "zip.h\n",
            "isa-l/",
        ):
            self.assertNotIn(inner, brought + "\n")


if __name__ == "__main__":
    unittest.main()
