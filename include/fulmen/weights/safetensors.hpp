#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>
#include <nlohmann/json.hpp>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/dtypes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/utf8.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/weights/weights.hpp>

// A safetensors file is the length of a JSON header in 8 bytes, that header, and the tensors' data without gaps.

namespace fulmen::detail {

/// One tensor in the header. Its offsets count from the header's end.
struct SafetensorsEntry {
  std::string name;
  at::ScalarType dtype;
  std::vector<std::int64_t> shape;
  std::uint64_t begin;
  std::uint64_t end;
};

inline std::vector<std::int64_t> safetensors_counts(const nlohmann::json& list) {
  const auto is_count = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<std::int64_t>() >= 0;
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_count)) damaged("a shape or offset is no count");
  return list.get<std::vector<std::int64_t>>();
}

inline SafetensorsEntry parse_safetensors_entry(const std::string& name, const nlohmann::json& entry) {
  const auto dtype = dtype_named(entry.at("dtype").get<std::string>(), &DtypeNames::safetensors, name);
  auto shape = safetensors_counts(entry.at("shape"));
  const auto offsets = safetensors_counts(entry.at("data_offsets"));
  std::uint64_t bytes = 0;
  const bool overflows = c10::safe_multiplies_u64(shape, &bytes) ||
                         c10::mul_overflows(bytes, std::uint64_t{c10::elementSize(dtype)}, &bytes);
  if (overflows || offsets.size() != 2 || std::cmp_not_equal(offsets[1] - offsets[0], bytes)) {
    damaged("the shape of '" + name + "' does not match its size");
  }
  return {.name = name,
          .dtype = dtype,
          .shape = std::move(shape),
          .begin = static_cast<std::uint64_t>(offsets[0]),
          .end = static_cast<std::uint64_t>(offsets[1])};
}

/// The entries in the order of their data.
inline std::vector<SafetensorsEntry> parse_safetensors_header(const std::string& text) try {
  check_json_limits(text);
  const auto header = nlohmann::json::parse(text);
  std::vector<SafetensorsEntry> entries;
  for (const auto& entry : header.items()) {
    if (entry.key() != "__metadata__") entries.push_back(parse_safetensors_entry(entry.key(), entry.value()));
  }
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) { return std::pair{entry.begin, entry.end}; });
  return entries;
} catch (const nlohmann::json::exception& error) {
  damaged(std::string{error.what()}.substr(0, 200));  // it quotes the header
}

/// The entries, whose offsets here count from the file's start.
inline std::vector<SafetensorsEntry> list_safetensors(const InputFile& file) {
  const std::uint64_t header_size = ByteCursor{file.read(0, 8)}.number(8);
  file.require(8, header_size);
  if (header_size > max_header_bytes) file_failure("its header is above the limit of 100 MB");
  const std::uint64_t start = 8 + header_size;
  std::vector<SafetensorsEntry> entries = parse_safetensors_header(file.read(8, header_size));
  std::uint64_t end = 0;
  for (SafetensorsEntry& entry : entries) {
    if (entry.begin != std::exchange(end, entry.end)) damaged("its tensors overlap or leave a gap");
    file.require(start, entry.end);
    entry.begin += start;
    entry.end += start;
  }
  if (start + end != file.size()) damaged("it is longer than its header says");
  return entries;
}

inline at::Tensor read_safetensor(const InputFile& file, const SafetensorsEntry& entry) {
  at::Tensor tensor = at::empty(entry.shape, entry.dtype);
  file.read(entry.begin, static_cast<char*>(tensor.data_ptr()), tensor.nbytes());
  return tensor;
}

/// What a file begins with, and the tensors whose bytes follow.
struct SafetensorsLayout {
  std::string header;
  std::vector<at::Tensor> tensors{};
};

inline SafetensorsLayout safetensors_layout(const Weights& weights) {
  // The widest elements go first, which aligns every tensor for readers that map the file.
  std::vector<std::pair<std::string, at::Tensor>> entries = weights.pairs();
  std::ranges::stable_sort(entries, {}, [](const auto& entry) { return -entry.second.element_size(); });

  nlohmann::json header;
  header["__metadata__"]["format"] = "pt";
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : entries) {
    const std::string dtype{names_of(tensor.scalar_type()).safetensors};
    if (dtype.empty() || tensor.layout() != at::kStrided || !is_utf8(name) || header.contains(name)) {
      file_failure("safetensors cannot hold '" + name + "', for its name, dtype or layout. Save to a .pt file");
    }
    nlohmann::json& entry = header[name];
    entry["dtype"] = dtype;
    entry["shape"] = tensor.sizes().vec();
    entry["data_offsets"] = std::vector{offset, offset + tensor.nbytes()};
    offset += tensor.nbytes();
  }
  std::string text = header.dump();
  text.append((8 - (text.size() % 8)) % 8, ' ');
  if (text.size() > max_header_bytes) file_failure("its header would be above the limit of 100 MB");
  check_json_limits(text);

  SafetensorsLayout layout{little_endian<std::uint64_t>(text.size()) + text};
  for (const auto& [name, tensor] : entries) layout.tensors.push_back(tensor);
  return layout;
}

inline void write_safetensors(const std::filesystem::path& path, const Weights& weights) {
  const SafetensorsLayout layout = safetensors_layout(weights);
  AtomicFile file{path};
  file.write(layout.header);
  for (const at::Tensor& tensor : layout.tensors) {
    const at::Tensor data = plain_on_host(tensor);
    file.write(data.const_data_ptr(), data.nbytes());
  }
  file.commit();
}

}  // namespace fulmen::detail
