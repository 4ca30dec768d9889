#pragma once

// The zip archive of `torch.export.save`: a graph as JSON, and the bytes of its tensors. What it holds as pickles, such
// as the example inputs, is never read.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fulmen/base/text.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/zip_reader.hpp>

namespace fulmen::detail::pt2 {

using Json = nlohmann::json;

inline constexpr std::array newest_schema{8, 20};

/// nlohmann's own conversions would turn a fraction into an integer, and walk a number as a list.
inline std::int64_t integer_in(const Json& value) {
  if (!value.is_number_integer()) damaged("something else stands where an integer belongs");
  return value.get<std::int64_t>();
}

inline const Json::array_t& items_in(const Json& list) { return list.get_ref<const Json::array_t&>(); }
inline const std::string& text_in(const Json& text) { return text.get_ref<const std::string&>(); }

/// The schema's unions are objects with one member.
struct Choice {
  const std::string& kind;
  const Json& value;

  static Choice in(const Json& object) {
    if (!object.is_object() || object.size() != 1) damaged("something else stands where one of several kinds belongs");
    return {object.begin().key(), *object.begin()};
  }
};

/// Translates a value of one of the schema's enums. `known` lists LibTorch's values, from the schema's `first` on.
template <class T, std::size_t N>
T numbered(const Json& number, const std::array<T, N>& known, std::int64_t first, std::string_view what) {
  const std::int64_t place = integer_in(number);
  if (place < first || place - first >= std::ssize(known))
    file_failure(fmt::format("it has a {} that fulmen does not read, number {}", what, place));
  return known[static_cast<std::size_t>(place - first)];
}

inline c10::ScalarType dtype_in(const Json& number) {
  return numbered(
      number,
      std::array{c10::kByte, c10::kChar, c10::kShort, c10::kInt, c10::kLong, c10::kHalf, c10::kFloat, c10::kDouble,
                 c10::kComplexHalf, c10::kComplexFloat, c10::kComplexDouble, c10::kBool, c10::kBFloat16},
      1, "dtype");
}
inline c10::Layout layout_in(const Json& number) { return numbered(number, std::array{c10::kStrided}, 7, "layout"); }

class Archive {
 public:
  explicit Archive(const std::filesystem::path& path) : file_{path}, zip_{zip_file()} {
    if (zip_.contains("constants.pkl")) file_failure("it is a TorchScript file. Open it as a ScriptModule");
    if (zip_.contains("data.pkl"))
      file_failure("it is a file of torch.save, and has no graph. Save with torch.export.save");
    if (!zip_.contains("data/weights/model_weights_config.json") || !zip_.contains("models/model.json"))
      file_failure("it is not what torch.export.save writes from PyTorch 2.9 on. Export the model again");
    if (zip_.contains("byteorder") && zip_.read_header("byteorder") != "little")
      file_failure("it was saved on a big-endian machine");
    model = json_in("models/model.json");
    const Json& version = model.at("schema_version");
    if (integer_in(version.at("major")) != newest_schema[0] || integer_in(version.at("minor")) > newest_schema[1]) {
      file_failure(fmt::format(
          "it has schema {}.{}, and fulmen reads {}.0 to {}.{}. Export it with PyTorch 2.14, or update fulmen",
          integer_in(version.at("major")), integer_in(version.at("minor")), newest_schema[0], newest_schema[0],
          newest_schema[1]));
    }
    for (const std::string folder : {"weights", "constants"}) {
      const std::string name = fmt::format("data/{0}/model_{0}_config.json", folder);
      if (zip_.contains(name)) configs_[folder] = json_in(name).at("config");
    }
  }

  Json model;

  /// `folder` is "weights" or "constants". Names for the same elements give the same tensor.
  at::Tensor tensor(const std::string& folder, const std::string& name) {
    const Json& entry = configs_[folder].at(name);
    if (entry.at("use_pickle").get<bool>())
      file_failure(
          fmt::format("'{}' is stored as a pickle, which could run code. Make it a plain tensor", printable(name)));
    const std::string record = fmt::format("data/{}/{}", folder, text_in(entry.at("path_name")));
    const Json& meta = entry.at("tensor_meta");
    at::Tensor& known = tensors_[record + meta.dump()];
    if (!known.defined())
      known = view_of(bytes_of(record), meta).set_requires_grad(meta.at("requires_grad").get<bool>());
    return known;
  }

 private:
  [[nodiscard]] const InputFile& zip_file() const {
    if (!ZipReader::recognizes(file_)) file_failure("it is no .pt2 file. Save the model with torch.export.save");
    return file_;
  }

  /// Python writes infinity and NaN as bare words, which JSON lacks. They become texts.
  [[nodiscard]] Json json_in(const std::string& record) const {
    const std::string given = zip_.read_header(record);
    check_json_limits(given);
    std::string text;
    bool in_string = false;
    for (std::string_view rest = given; !rest.empty();) {
      std::size_t length = in_string && rest[0] == '\\' ? 2 : 1;
      in_string = in_string != (rest[0] == '"');
      std::string_view quote;
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (!in_string && rest.starts_with(word)) length = word.size(), quote = "\"";
      }
      text.append(quote).append(rest.substr(0, length)).append(quote);
      rest.remove_prefix(std::min(length, rest.size()));
    }
    return Json::parse(text);
  }

  const at::Tensor& bytes_of(const std::string& record) {
    at::Tensor& bytes = records_[record];
    if (bytes.defined()) return bytes;
    bytes = at::empty({static_cast<std::int64_t>(zip_.size(record))}, at::kByte);
    zip_.read(record, static_cast<char*>(bytes.data_ptr()));
    return bytes;
  }

  static at::Tensor view_of(const at::Tensor& bytes, const Json& meta) {
    const auto count = [](const Json& number) {
      const std::int64_t value = integer_in(number.at("as_int"));
      if (value < 0) damaged("a tensor has a negative size");
      return value;
    };
    std::vector<std::int64_t> sizes;
    std::vector<std::int64_t> strides;
    for (const Json& size : items_in(meta.at("sizes"))) sizes.push_back(count(size));
    for (const Json& stride : items_in(meta.at("strides"))) strides.push_back(count(stride));
    const c10::ScalarType type = dtype_in(meta.at("dtype"));
    layout_in(meta.at("layout"));
    const std::int64_t offset = count(meta.at("storage_offset"));
    if (sizes.size() != strides.size() || std::cmp_greater(sizes.size(), max_nesting))
      damaged("a tensor's sizes do not fit its strides");
    if (std::ranges::count(sizes, 0) > 0) return at::empty(sizes, type);
    auto last = static_cast<double>(offset);
    for (std::size_t d = 0; d < sizes.size(); ++d)
      last += static_cast<double>(sizes[d] - 1) * static_cast<double>(strides[d]);
    if ((last + 1) * static_cast<double>(c10::elementSize(type)) > static_cast<double>(bytes.numel()))
      damaged("a tensor reaches beyond its record");
    return at::empty({0}, type).set_(bytes.storage(), offset, sizes, strides);
  }

  InputFile file_;
  ZipReader zip_;
  std::map<std::string, Json> configs_;
  std::map<std::string, at::Tensor> records_, tensors_;
};

}  // namespace fulmen::detail::pt2
