#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulmen {

/// The arrays in a file of `np.savez` or `np.savez_compressed`: all of them, or those named. Throws `IoError`.
[[nodiscard]] std::map<std::string, at::Tensor> read_npz(const std::filesystem::path& path,
                                                         const std::vector<std::string>& names = {});

}  // namespace fulmen
