#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/named.hpp>

namespace fulmen {

/// How `read_npy` reads.
struct ReadNpyOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool mapped = false;  ///< Reads rows only when they are used. The file must not be cut short meanwhile.
};

/// Reads a file of `np.save`, keeping its dtype and shape. Throws `IoError`.
[[nodiscard]] at::Tensor read_npy(const std::filesystem::path& path, const ReadNpyOptions& options = {});

/// Reads a file of `np.savez` or `np.savez_compressed`. With `names`, only those arrays. Throws `IoError`.
[[nodiscard]] std::map<std::string, at::Tensor> read_npz(const std::filesystem::path& path,
                                                         const std::vector<std::string>& names = {});

/// Writes a file for `np.load`. An earlier one is replaced only once the new one is whole.
void write_npy(const std::filesystem::path& path, const at::Tensor& tensor);

}  // namespace fulmen
