#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/weights/exported_module.hpp>

#include "fuzz/archive.hpp"
#include "fuzz/target.hpp"
#include "fuzz/tensors.hpp"

namespace fuzz {

/// The input is a `.pt2` file's graph, its list of weights and their bytes, as `pieces_of` parts them.
inline Outcome exported(std::string_view input) try {
  const std::vector<std::string_view> pieces = pieces_of(input);
  Records records{{"models/model.json", pieces[0]}};
  for (std::size_t i = 1; i < pieces.size(); ++i)
    records.emplace_back(
        i == 1 ? "data/weights/model_weights_config.json" : "data/weights/weight_" + std::to_string(i - 2), pieces[i]);
  const std::string file = zipped(records);
  for (const at::Tensor& parameter : fulmen::ExportedModule{MemoryFile{file}.path()}.parameters())
    require_sound(parameter, file.size());
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

}  // namespace fuzz
