#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

/// The version of the checkpoint format that is written. No newer one is read.
inline constexpr std::int64_t checkpoint_format_version = 3;

namespace detail {

class TorchReader;

inline constexpr const char* format_version_key = "fulmen_format_version";

/// Lightning's own checkpoints have no version, which counts as 0.
std::int64_t format_version_of(TorchReader& reader);

void check_format_version(TorchReader& reader);

/// Reads a checkpoint's tensors only as they are needed. Every failure is an `IoError`.
class CheckpointReader {
 public:
  CheckpointReader();
  CheckpointReader(CheckpointReader&&) noexcept;
  CheckpointReader& operator=(CheckpointReader&&) noexcept;
  ~CheckpointReader();

  /// The whole checkpoint, with a stand-in on the meta device for each dense tensor. Without `with_shards`, it lacks
  /// what its shards hold.
  State open(const std::filesystem::path& path, bool with_shards = true);

  /// Reads the tensor for a stand-in, and frees the storages read before. Any other tensor comes back as it is.
  at::Tensor fetch(const at::Tensor& tensor);
  [[nodiscard]] TensorTransform fetcher();

  /// A part of the checkpoint with all its tensors.
  State filled(const State& part);

 private:
  struct File;

  State add_file(const std::filesystem::path& path);

  at::Tensor read(const at::Tensor& tensor);

  std::vector<std::unique_ptr<File>> files_;
};

}  // namespace detail
}  // namespace fulmen
