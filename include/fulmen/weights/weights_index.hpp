#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/limits.hpp>

// Finds the files of a model as Hugging Face saves it: a folder with one file, or with several and an index.

namespace fulmen::detail {

/// For each file, by its path from the index, the weights that it must hold.
using WeightsIndex = std::map<std::filesystem::path, std::vector<std::string>>;

inline WeightsIndex parse_weights_index(const std::string& text) try {
  check_json_limits(text);
  const auto json = nlohmann::json::parse(text);
  if (!json.contains("weight_map") || !json.at("weight_map").is_object())
    file_failure("it has no dictionary 'weight_map'");
  WeightsIndex index;
  for (const auto& entry : json.at("weight_map").items()) {
    const auto name = entry.value().get<std::string>();
    const std::filesystem::path file = name;
    // Links are followed, since a download cache is made of them.
    if (name.empty() || name.find('\0') != std::string::npos || file.is_absolute() ||
        std::ranges::count(file, "..") > 0)
      file_failure(fmt::format("it puts '{}' in '{}', which is not within its folder", entry.key(), name));
    index[file.lexically_normal()].push_back(entry.key());
  }
  return index;
} catch (const nlohmann::json::exception& error) {
  damaged(std::string{error.what()}.substr(0, 200));  // it quotes the text
}

inline WeightsIndex read_weights_index(const std::filesystem::path& path) try {
  const InputFile file{path};
  if (file.size() > max_header_bytes) file_failure("it is above the limit of 100 MB");
  return parse_weights_index(file.read(0, file.size()));
} catch (...) {
  rethrow_as_io_error(path);
}

/// The folder's index or its one file of weights. Where it has both formats, they hold the same, and safetensors wins.
inline std::filesystem::path weights_in_folder(const std::filesystem::path& folder) try {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator{folder})
    names.push_back(entry.path().filename().string());
  std::ranges::sort(names);
  for (const char* end :
       {".safetensors.index.json", ".safetensors", ".index.json", "pytorch_model.bin", ".pt", ".pth"}) {
    std::vector<std::string> found = names;
    std::erase_if(found, [&](const std::string& name) { return !name.ends_with(end) || name.starts_with('.'); });
    if (found.size() == 1) return folder / found.front();
    if (!found.empty())
      file_failure(fmt::format("it holds '{}'. Pass the one to load, or their index", fmt::join(found, "', '")));
  }
  file_failure("the folder holds no *.index.json, *.safetensors, pytorch_model.bin, *.pt or *.pth");
} catch (...) {
  rethrow_as_io_error(folder);
}

}  // namespace fulmen::detail
