#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/graph/backends/c/helpers.hpp>
#include <fulmen/graph/backends/c/kernel.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail::graph::c {

/// A header and its source. Equal arrays and equal functions are written once.
class Files {
 public:
  std::string includes;      ///< Further ones of the header.
  std::string declarations;  ///< The header's.
  std::string definitions;   ///< Of what the header declares.

  /// The last part of the path is the model's name.
  explicit Files(std::filesystem::path path) : path_{std::move(path)}, name_{path_.filename().string()} {
    if (!is_identifier(name_) || name_.ends_with('_'))
      refuse(
          "its functions take their names from the file's, and '{}' is no identifier of C. Give a path such as "
          "\"out/policy\", without an extension",
          printable(name_));
    if (is_among(name_,
                 " assert complex ctype errno features float limits math signal stdbool stddef stdint stdio stdlib "
                 "string strings time "))
      refuse("{}.h would hide a header of C's own. Choose another name", name_);
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// The name of a constant array with a tensor's elements.
  std::string array(const at::Tensor& tensor, std::string_view noun = "constants") {
    const at::Tensor numbers =
        tensor.detach().to(c10::isFloatingType(tensor.scalar_type()) ? c10::kDouble : c10::kLong).contiguous();
    std::string text = fmt::format("[{}] = {{", numbers.numel());
    for (Index i = 0; i < numbers.numel(); ++i) {
      const c10::Scalar number = numbers.is_floating_point() ? c10::Scalar{values_of<double>(numbers)[i]}
                                                             : c10::Scalar{values_of<Index>(numbers)[i]};
      text.append(i % (numbers.is_floating_point() ? 6 : 16) == 0 ? "\n  " : " ")
          .append(literal(number, tensor.scalar_type())) += ',';
    }
    return defined(fmt::format("static const {}", type_of(tensor.scalar_type()).stored), noun, text + "\n};\n\n",
                   arrays_);
  }

  /// The name of a kernel's function.
  std::string function(const Kernel& kernel) {
    std::vector<std::string> parameters;
    parameters.reserve(kernel.parameters.size());
    for (const Kernel::Parameter& each : kernel.parameters) parameters.push_back(each.type + ' ' + each.name);
    return defined(kernel.checks ? "static int" : "static void", kernel.kind,
                   fmt::format("({}) {{\n{}}}\n\n", fmt::join(parameters, ", "), kernel.code.text), functions_);
  }

  /// Both files are whole on the disk before either takes its name. In the formats, includes are arguments so that
  /// tools do not take them for this header's own.
  void write(std::string_view summary) const {
    const std::string header = fmt::format(R"(/* $: {0} Written by fulmen. */
#ifndef FULMEN_$_H
#define FULMEN_$_H

{3}{1}
#ifdef __cplusplus
extern "C" {{
#endif

{2}
#ifdef __cplusplus
}}
#endif

#endif
)",
                                           summary, includes, declarations, "#include <stdint.h>\n");
    const std::string source = fmt::format(R"(/* $: {0} Written by fulmen. */
{5}
#if defined __cplusplus && !defined restrict
#define restrict __restrict
#endif

{1}{2}{3}{4})",
                                           summary, helpers_for(functions_), functions_, arrays_, definitions,
                                           "#include \"$.h\"\n\n#include <math.h>\n#include <string.h>\n");
    replace_file(path_.string() + ".c", [&](AtomicFile& file) {
      file.write(with_name(source));
      file.flush();
      write_text_file(path_.string() + ".h", with_name(header));
    });
  }

 private:
  std::string defined(const std::string& type, std::string_view noun, const std::string& rest, std::string& section) {
    const auto [found, is_new] = names_.try_emplace(type + rest);
    if (!is_new) return found->second;
    found->second = fmt::format("$_{}{}", noun, counts_[std::string{noun}]++);
    section += type + ' ' + found->second + rest;
    return found->second;
  }

  [[nodiscard]] std::string with_name(std::string_view text) const {
    std::string whole;
    for (const char letter : text) letter == '$' ? whole += name_ : whole += letter;
    return whole;
  }

  std::filesystem::path path_;
  std::string name_;
  std::string arrays_, functions_;
  std::unordered_map<std::string, std::string> names_;  // by definition
  std::map<std::string, int> counts_;
};

}  // namespace fulmen::detail::graph::c
