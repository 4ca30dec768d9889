#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <string>

#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/io/failure.hpp>
#include <fulmen/io/shards.hpp>
#include <fulmen/io/torch_reader.hpp>

namespace fulmen {

/// The version of the checkpoint format that is written, and the newest that is read.
inline constexpr std::int64_t checkpoint_format_version = 3;

namespace detail {

inline constexpr const char* format_version_key = "fulmen_format_version";

/// Lightning's own checkpoints have no version, which counts as 0.
inline std::int64_t format_version_of(TorchReader& reader) {
  return reader.read({format_version_key}).as<std::optional<std::int64_t>>().value_or(0);
}

inline void check_format_version(TorchReader& reader) {
  const std::int64_t version = format_version_of(reader);
  if (version <= checkpoint_format_version) return;
  file_failure(
      fmt::format("it has checkpoint format version {}, and this fulmen reads up to version {}. Upgrade fulmen",
                  version, checkpoint_format_version));
}

/// Reads a checkpoint's tensors only as they are needed. Every failure is an `IoError`.
class CheckpointReader {
 public:
  /// The whole checkpoint, but each dense tensor only stands for one, on the meta device. Without `with_shards`, a
  /// sharded one lacks what they hold.
  FULMEN_DETAIL_PREBUILT State open(const std::filesystem::path& path, bool with_shards = true) try {
    State checkpoint = add_file(path);
    if (checkpoint.contains(own_shard_key) && checkpoint.contains("loop")) {
      file_failure("it holds the share of one rank only. Save with run.write_checkpoint, on all ranks");
    }
    if (!checkpoint.contains(shards_key) || !checkpoint.contains("loop")) return checkpoint;
    const Shards shards = Shards::from(take_entry(checkpoint, shards_key), path);
    for (std::int64_t rank = 0; with_shards && rank < shards.ranks; ++rank) {
      try {
        join_shard(checkpoint, add_file(shards.file(path, rank)), rank);
      } catch (const std::exception& error) {
        file_failure(
            fmt::format("its shard {} cannot be read. Keep that folder beside it, or make one file of the two "
                        "with merge_checkpoint. ({})",
                        shards.file(path, rank).string(), first_line(error.what())));
      }
    }
    return checkpoint;
  } catch (...) {
    rethrow_as_io_error(path);
  }

  /// The tensor that one of those stands for. Any other comes back as it is.
  FULMEN_DETAIL_PREBUILT at::Tensor fetch(const at::Tensor& tensor) {
    for (File& file : files_) file.reader.forget_storages(tensor);
    return read(tensor);
  }
  [[nodiscard]] TensorTransform fetcher() {
    return [this](const at::Tensor& tensor) { return fetch(tensor); };
  }

  /// A part of the checkpoint with all its tensors.
  FULMEN_DETAIL_PREBUILT State filled(const State& part) {
    fetch({});
    State whole = transform_tensors(part, [&](const at::Tensor& tensor) { return read(tensor); });
    fetch({});
    return whole;
  }

 private:
  struct File {
    explicit File(const std::filesystem::path& given) : path{given}, input{given}, reader{input} {}
    std::filesystem::path path;
    InputFile input;
    TorchReader reader;
  };

  State add_file(const std::filesystem::path& path) {
    TorchReader& reader = files_.emplace_back(path).reader;
    check_format_version(reader);
    State contents = reader.read_lazily();
    for (const auto& [place, kind] : reader.unread()) {
      if (kind == TorchReader::numpy_array) continue;  // Lightning's checkpoints have them in the hyperparameters
      warn(
          fmt::format("{}: the tensor '{}' is {}, so it is read as None.", path.string(), fmt::join(place, "/"), kind));
    }
    if (!contents.is<State::Dict>()) file_failure("it is no checkpoint, as it holds no dictionary");
    return contents;
  }

  at::Tensor read(const at::Tensor& tensor) {
    for (File& file : files_) {
      try {
        if (file.reader.has_deferred(tensor)) return file.reader.fetch(tensor);
      } catch (...) {
        rethrow_as_io_error(file.path);
      }
    }
    return tensor;
  }

  std::list<File> files_;
};

}  // namespace detail
}  // namespace fulmen
