"""What `dev` and the build do before they need a GPU."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from project import ROOT


class GpuCommands(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def dev(self, *words, **variables):
        plain = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "FULMEN_CACHE": str(self.folder / "cache")}
        done = subprocess.run(
            [ROOT / "dev", *words], env=plain | variables, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 1)
        self.assertFalse((self.folder / "cache").exists())
        return done.stderr

    def test_without_a_driver_nothing_is_installed(self):
        self.write("bin/nvidia-smi", "#!/bin/sh\nexit 9\n")
        for command in ("run --device cuda", "run --epochs 1 --device=cuda", "test --cuda", "bench --cuda"):
            self.assertIn("no NVIDIA driver", self.dev(*command.split()))

    def test_a_torch_without_cuda_is_refused(self):
        self.write("bin/nvidia-smi", "#!/bin/sh\n")
        self.assertIn("built without CUDA", self.dev("test", "--cuda", FULMEN_TORCH_PYTHON=sys.executable))
        self.assertIn("names no program", self.dev("test", "--cuda", FULMEN_TORCH_PYTHON="no-such-python"))

    def test_nccl_is_offered_only_with_all_its_headers(self):
        def found():
            command = [sys.executable, ROOT / "tools/find_libtorch.py", self.folder / "torch"]
            return subprocess.check_output(command, env=os.environ | {"CUDA_HOME": str(self.folder)}, text=True)

        for name in ("include/torch/csrc/api/include/torch/torch.h", "lib/libtorch_cuda.so"):
            self.write(f"torch/{name}")
        self.write("torch/lib/libc10.so", "__cxx1112basic_string")
        for name in ("cuda_runtime.h", "crt/host_config.h", "cublas_v2.h", "cusparse.h", "cusolverDn.h", "nv/target"):
            self.write(f"nvidia/cu13/include/{name}")
        if not Path("/usr/include/nccl.h").exists():
            self.assertNotIn("NCCL", found())
        self.write("nvidia/nccl/include/nccl.h")
        includes = [f"-isystem{self.folder}/nvidia/{package}/include" for package in ("cu13", "nccl")]
        self.assertEqual(found().splitlines()[1:], ["\t".join(["-DFULMEN_NCCL", *includes]), "torch_cuda c10_cuda"])


if __name__ == "__main__":
    unittest.main()
