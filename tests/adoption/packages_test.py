"""Projects outside the checkout find fulmen, build a program with it, and train under Compiled."""

import json
import os
import re
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from support import HERE, PREFIX, InFolder, gfortran, oldest_prefix, succeed

from project import ROOT, build, capture, compiler, in_parallel

PARTS = {path.stem for path in ROOT.glob("include/fulmen/parts/*.cpp")}
SHARED = Path()  # holds the moved prefix and the repository


def git(*arguments, cwd):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return succeed("git", *author, *arguments, cwd=cwd)


def setUpModule():
    global SHARED
    SHARED = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory())).resolve()
    for name in [name for name in os.environ if name.startswith("GIT_")]:  # a hook's would point at the checkout
        del os.environ[name]
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "PATH": f"{os.environ['PATH']}:{oldest_prefix()}/bin"}
    os.environ["PKG_CONFIG_PATH"] = f"{PREFIX}/lib/pkgconfig:{PREFIX}/share/pkgconfig"  # without this checkout's

    assert build(
        "release", "include/fulmen/libfulmen.a", "include/fulmen/libfulmen_host.a"
    )  # from which ccache serves the install
    succeed("env", f"FULMEN_ENV={PREFIX}", ROOT / "dev", "install", "first place", cwd=SHARED)
    (SHARED / "first place").rename(SHARED / "moved préfix")

    # The files as they are now, whatever the checkout's git knows of them.
    parts = ["include", "tools", "tests", "examples", "bench", "meson.build", "meson.options"]
    (SHARED / "repository").mkdir()
    succeed("cp", "--recursive", *parts, ".gitignore", SHARED / "repository")
    for command in (["init"], ["add", "."], ["commit", "--message=fulmen"]):
        git(*command, cwd=SHARED / "repository")


class Consumer(InFolder):
    def consumer(self, name):
        return shutil.copytree(HERE / "consumer", self.folder / name)

    def cmake(self, folder, *options):
        places = f"-DCMAKE_PREFIX_PATH={SHARED}/moved préfix;{PREFIX}"
        clang = [f"-DCMAKE_CXX_COMPILER={compiler('clang')}", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"]
        listing = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_CXX_SCAN_FOR_MODULES=OFF"]
        return ["cmake", "-GNinja", "-S", folder, "-B", folder / "build", places, *clang, *listing, *options]

    def meson(self, folder):
        """Configures, and makes sure that fulmen adds only its parts to build, and nothing to install."""
        options = ["-Ddebug=false", "-Dauto_features=enabled"]  # distributions ask for every feature
        succeed("env", f"CXX=ccache {compiler('clang')}", "meson", "setup", *options, "build", cwd=folder)
        targets = json.loads(succeed("meson", "introspect", "--targets", "build", cwd=folder))
        self.assertEqual({target["name"] for target in targets}, {"train", *(f"fulmen_{part}" for part in PARTS)})
        self.assertEqual(json.loads(succeed("meson", "introspect", "--installed", "build", cwd=folder)), {})

    def compile_command(self, folder):
        entries = json.loads((folder / "build/compile_commands.json").read_text(encoding="utf-8"))
        (entry,) = [entry for entry in entries if re.search(r"\btrain\.\w+/train.cpp", entry["output"])]
        return shlex.split(entry["command"])


class Training(Consumer):
    def setUp(self):
        self.folder = SHARED  # so that ccache sees the same relative paths in each run

    def train(self, program):
        """Builds and runs it, and returns the functions that it has or needs."""
        succeed("env", f"CCACHE_BASEDIR={SHARED}", "ninja", "-C", program.parent, program.name)
        self.assertIn("191 of 192 steps were replayed", succeed(program, cwd=program.parent))
        (source,) = program.parent.glob(f"**/{program.name}.*/train.cpp.o")
        return succeed(compiler("gcc").replace("g++", "nm"), "--demangle", source)

    def train_from_fortran(self, folder):
        succeed("env", f"CCACHE_BASEDIR={SHARED}", "ninja", "-C", folder / "build", "line")
        self.assertIn("the line is learnt", succeed(folder / "build/line", cwd=folder))

    def test_fortran_finds_it_with_cmake_and_with_meson(self):
        with_cmake, with_wrap = (shutil.copytree(HERE / "fortran", SHARED / name) for name in ("f cmake", "f wrap"))
        parts = "-DFULMEN_PARTS=core;engine;kernels;config;export_c;exported_module"
        sysroot = f"--sysroot={PREFIX}/x86_64-conda-linux-gnu/sysroot"  # each environment has one, and a link takes one
        fortran = [f"-DCMAKE_Fortran_COMPILER={gfortran()}", f"-DCMAKE_Fortran_FLAGS={sysroot}"]
        succeed(*self.cmake(with_cmake, *fortran, parts))
        (with_wrap / "subprojects").mkdir()
        (with_wrap / "subprojects/fulmen").symlink_to(SHARED / "repository")
        compilers = [f"CXX=ccache {compiler('clang')}", f"FC={gfortran()}", f"FFLAGS={sysroot}"]
        succeed("env", *compilers, "meson", "setup", "-Ddebug=false", "build", cwd=with_wrap)
        list(in_parallel(self.train_from_fortran, [with_cmake, with_wrap]))

    def test_the_cmake_package_and_the_wrap_train(self):
        with_cmake, with_wrap = self.consumer("with cmake"), self.consumer("with wrap")
        succeed(*self.cmake(with_cmake, "-DWITH_PREBUILT=ON", "-DFULMEN_PARTS=core;engine;kernels"))
        self.assertIn(f"{SHARED}/moved préfix/include", self.compile_command(with_cmake))

        wrap = with_wrap / "subprojects/fulmen.wrap"
        wrap.write_text(wrap.read_text().replace("/path/to/fulmen", str(SHARED / "repository")))
        self.meson(with_wrap)
        self.assertIn("-I../subprojects/fulmen/include", self.compile_command(with_wrap))

        for symbols in in_parallel(self.train, [with_wrap / "build/train", with_cmake / "build/train_quickly"]):
            self.assertRegex(symbols, r" U fulmen::detail::restore_training\(")
            self.assertNotIn("Replayer::", symbols)

    def test_the_wrap_offers_a_precompiled_header(self):
        folder = self.consumer("with prebuilt wrap")
        shutil.copy(folder / "prebuilt/meson.build", folder)
        (folder / "subprojects/fulmen").symlink_to(SHARED / "repository")
        succeed("meson", "setup", "build", cwd=folder)
        self.assertIn("precompiled.hpp", self.compile_command(folder))
        self.assertIn("libfulmen_core.a", succeed("ninja", "-C", folder / "build", "-t", "commands", "train"))


class CMake(Consumer):
    def configure(self, text, *options):
        """Configures the consumer with `text` in place of its find_package."""
        folder = self.folder / "project"
        if not folder.exists():
            self.consumer(folder.name)
        listing = (HERE / "consumer/CMakeLists.txt").read_text()
        (folder / "CMakeLists.txt").write_text(re.sub(r"find_package\(.*\)", lambda _: text, listing))
        status, output = capture(self.cmake(folder, *options))
        return status, " ".join(output.split())

    def test_it_works_beside_torch_in_either_order(self):
        torch, fulmen = "find_package(Torch REQUIRED)\n", "find_package(fulmen REQUIRED)\n"
        commands = []
        for text in (fulmen, torch + fulmen, fulmen + torch, fulmen + fulmen):
            status, output = self.configure(text)
            self.assertEqual(status, 0, output)
            commands.append(self.compile_command(self.folder / "project"))
        self.assertEqual(commands, commands[:1] * 4)
        self.assertIn(f"{PREFIX}/include/torch/csrc/api/include", commands[0])
        steps = succeed("ninja", "-C", self.folder / "project/build", "-t", "commands", "train")
        self.assertEqual(set(re.findall(r"fulmen/parts/(\w+)\.cpp", steps)), PARTS - {"c", "c_mpi"})

    def test_a_target_that_does_not_link_it_is_built_as_before(self):
        self.write("plain/plain.cpp", "int main() {}\n")
        builds = []
        for text in ("", "find_package(fulmen REQUIRED)"):
            start = "cmake_minimum_required(VERSION 3.25)\nproject(plain CXX)"
            self.write("plain/CMakeLists.txt", f"{start}\n{text}\nadd_executable(plain plain.cpp)\n")
            succeed(*self.cmake(self.folder / "plain", "-DCMAKE_BUILD_TYPE=Release"))
            builds.append(succeed("ninja", "-C", self.folder / "plain/build", "-t", "commands", "plain"))
        self.assertIn("plain.cpp", builds[0])
        self.assertEqual(builds[0], builds[1])

    def test_a_missing_dependency_is_named(self):
        for package, name in {
            "Torch": "LibTorch",
            "fmt": "fmt",
            "nlohmann_json": "nlohmann",
            "range-v3": "range",
            "PNG": "libpng",
        }.items():
            hide = f"set(CMAKE_DISABLE_FIND_PACKAGE_{package} ON)\n"
            status, output = self.configure(hide + "find_package(fulmen REQUIRED)")
            self.assertNotEqual(status, 0)
            self.assertRegex(output, f"fulmen: {name}.* was not found. .* CMAKE_PREFIX_PATH")

    def test_versions_are_compared(self):
        requests = {"0.1": 1, "0.0.9": 1, "0.0.9 EXACT": 0, "0.0.1...0.0.9": 0, "0.0.1...<99": 1, "99": 0}
        asks = [f'find_package(fulmen {ask} QUIET)\nmessage("[{ask}] ${{fulmen_FOUND}}")\n' for ask in requests]
        _, output = self.configure("".join(asks) + "find_package(fulmen REQUIRED)")
        for ask, found in requests.items():
            self.assertIn(f"[{ask}] {found}", output)


class Installed(Consumer):
    def test_only_the_library_and_its_descriptions_are_installed(self):
        prefix = SHARED / "moved préfix"
        installed = {path.relative_to(prefix) for path in prefix.rglob("*") if path.is_file()}
        sources = {path.relative_to(ROOT) for path in ROOT.glob("include/**/*.*") if path.name != "meson.build"}
        descriptions = [
            "cmake/fulmen/fulmen-config.cmake",
            "cmake/fulmen/fulmen-config-version.cmake",
            "pkgconfig/fulmen.pc",
            "pkgconfig/fulmen-c.pc",
        ]
        archives = {Path("lib/libfulmen.a"), Path("lib/libfulmen_host.a")}
        self.assertEqual(installed, sources | archives | {Path("share", name) for name in descriptions})

    def test_the_smallest_environment_has_all_that_the_example_needs(self):
        script = 'root=$1; source "$root/tools/environment.sh"; enter run; meson setup -Dexamples=enabled "$2"'
        succeed("env", "--unset=FULMEN_ENV", "bash", "-c", script, "bash", ROOT, self.folder)
        self.assertIn("fashion_mnist", succeed("meson", "introspect", "--targets", self.folder))

    def test_pkg_config_builds_a_program_and_all_agree_on_the_version(self):
        prefix = shutil.copytree(SHARED / "moved préfix", self.folder / "prefix")
        pkg_config = [
            "env",
            f"PKG_CONFIG_PATH={prefix}/share/pkgconfig:{os.environ['PKG_CONFIG_PATH']}",
            PREFIX / "bin/pkg-config",
        ]
        flags = shlex.split(succeed(*pkg_config, "--cflags", "--libs", "fulmen"))
        self.assertIn(f"-I{prefix}/share/pkgconfig/../../include", flags)
        succeed(compiler("clang"), "-std=c++20", HERE / "print_version.cpp", "-o", self.folder / "print", *flags)

        version = succeed(*pkg_config, "--modversion", "fulmen").strip()
        major, minor, patch = map(int, version.split("."))
        self.assertEqual(succeed(self.folder / "print"), f"{version} {version} {major * 10000 + minor * 100 + patch}\n")
        self.assertEqual(
            succeed(
                "env", f"FULMEN_ENV={PREFIX}", ROOT / "dev", "exec", "pkg-config", "--modversion", "fulmen"
            ).strip(),
            version,
        )
        self.assertIn(f'"{version}"', (prefix / "share/cmake/fulmen/fulmen-config-version.cmake").read_text())

    def test_pkg_config_builds_a_program_in_fortran(self):
        prefix = shutil.copytree(SHARED / "moved préfix", self.folder / "prefix")
        path = f"PKG_CONFIG_PATH={prefix}/share/pkgconfig:{os.environ['PKG_CONFIG_PATH']}"
        module, libraries = (
            shlex.split(succeed("env", path, PREFIX / "bin/pkg-config", question, "fulmen-c"))
            for question in ("--variable=fortran_module", "--libs")
        )
        succeed(gfortran(), *module, HERE / "fortran/line.f90", "-o", "line", *libraries, cwd=self.folder)
        shutil.copy(HERE / "fortran/line.yaml", self.folder)
        self.assertIn("the line is learnt", succeed(self.folder / "line", cwd=self.folder))

    def test_a_dist_archive_is_a_subproject(self):
        succeed("meson", "setup", self.folder / "build", SHARED / "repository")
        succeed("meson", "dist", "--formats=gztar", "--no-tests", "-C", self.folder / "build")
        (archive,) = (self.folder / "build/meson-dist").glob("*.tar.gz")
        folder, name = self.consumer("with archive"), archive.name.removesuffix(".tar.gz")
        (folder / "subprojects/packagefiles").mkdir()
        shutil.copy(archive, folder / "subprojects/packagefiles")
        wrap = (
            f"[wrap-file]\ndirectory = {name}\nsource_filename = {archive.name}\n[provide]\ndependency_names = fulmen\n"
        )
        (folder / "subprojects/fulmen.wrap").write_text(wrap)
        self.meson(folder)
        self.assertIn(f"-I../subprojects/{name}/include", self.compile_command(folder))
        succeed("diff", "--recursive", ROOT / "include", folder / "subprojects" / name / "include")


if __name__ == "__main__":
    unittest.main()
