#pragma once

// Compiles exported C and runs it.

#include "support/pch.hpp"

#include <fstream>

#include "support/run_program.hpp"
#include "support/temp_dir.hpp"

namespace export_tests {

/// The commands that compile for a processor and run a program on it.
struct Machine {
  std::string compile;
  std::string run{};
};

inline const Machine this_machine{"${CC:-cc} -std=c99 -O2 -march=native"};
inline const Machine arm{"aarch64-linux-gnu-gcc -std=gnu99 -O2 -static", "qemu-aarch64"};
inline constexpr std::string_view warnings =
    "-Wall -Wextra -Wpedantic -Wconversion -Wdouble-promotion -Wshadow -Wcast-qual -Wundef -Werror";

inline bool shell(const support::TempDir& folder, const std::string& command) {
  return support::run_program({"/bin/sh", "-c", "cd \"$1\" && " + command, "sh", folder.path()});
}

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream{path, std::ios::binary}.rdbuf();
  return text.str();
}

/// A C program around exported files. Its arrays come from tensors, and go back into them.
class Driver {
 public:
  support::TempDir folder;

  void include(const std::string& name) { head_ += fmt::format("#include \"{}.c\"\n", name); }
  void run(const std::string& statements) { body_ += statements + '\n'; }

  /// Returns the name of an array that starts with the tensor's numbers. The tensor gets those that it ends with.
  std::string array(const torch::Tensor& tensor) {
    static const std::map<torch::Dtype, std::string> types{{torch::kFloat, "float"},  {torch::kDouble, "double"},
                                                           {torch::kLong, "int64_t"}, {torch::kInt, "int32_t"},
                                                           {torch::kByte, "uint8_t"}, {torch::kBool, "uint8_t"}};
    const std::string name = fmt::format("array{}", tensors_.size());
    head_ += fmt::format("static {} {}[{}];\n", types.at(tensor.scalar_type()), name, tensor.numel());
    reads_ += fmt::format("if (fread({0}, sizeof {0}, 1, stdin) != 1) return 2;\n", name);
    writes_ += fmt::format("fwrite({0}, sizeof {0}, 1, stdout);\n", name);
    tensors_.push_back(tensor);
    return name;
  }

  bool compiles(const std::string& command) {
    std::ofstream{folder / "main.c"} << "#include <stdio.h>\n"
                                     << head_ << "int main(void) {\n"
                                     << reads_ << body_ << writes_ << "return 0;\n}\n";
    return shell(folder, fmt::format("{} {} main.c", command, warnings));
  }

  void execute(const Machine& machine = this_machine) {
    {
      std::ofstream file{folder / "in", std::ios::binary};
      for (const torch::Tensor& tensor : tensors_)
        file.write(static_cast<const char*>(tensor.contiguous().const_data_ptr()),
                   static_cast<std::streamsize>(tensor.nbytes()));
    }
    REQUIRE(compiles(machine.compile + " -c"));
    REQUIRE(shell(folder, fmt::format("{} main.o -lm -o main && {} ./main < in > out", machine.compile, machine.run)));
    std::ifstream file{folder / "out", std::ios::binary};
    for (const torch::Tensor& tensor : tensors_) {
      const torch::Tensor result = torch::empty(tensor.sizes(), tensor.options());
      REQUIRE(file.read(static_cast<char*>(result.data_ptr()), static_cast<std::streamsize>(result.nbytes())).good());
      if (!result.equal(tensor)) tensor.copy_(result);
    }
  }

 private:
  std::string head_, reads_, body_, writes_;
  std::vector<torch::Tensor> tensors_;
};

}  // namespace export_tests
