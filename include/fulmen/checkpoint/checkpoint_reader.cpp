#include <exception>
#include <optional>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>

namespace fulmen::detail {

struct CheckpointReader::File {
  explicit File(const std::filesystem::path& given) : path{given}, input{given}, reader{input} {}
  std::filesystem::path path;
  InputFile input;
  TorchReader reader;
};

std::int64_t format_version_of(TorchReader& reader) {
  return reader.read({format_version_key}).as<std::optional<std::int64_t>>().value_or(0);
}

void check_format_version(TorchReader& reader) {
  const std::int64_t version = format_version_of(reader);
  if (version <= checkpoint_format_version) return;
  file_failure(
      fmt::format("it has checkpoint format version {}, and this fulmen reads up to version {}. Upgrade fulmen",
                  version, checkpoint_format_version));
}

CheckpointReader::CheckpointReader() = default;
CheckpointReader::CheckpointReader(CheckpointReader&&) noexcept = default;
CheckpointReader& CheckpointReader::operator=(CheckpointReader&&) noexcept = default;
CheckpointReader::~CheckpointReader() = default;

State CheckpointReader::open(const std::filesystem::path& path, bool with_shards) try {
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

at::Tensor CheckpointReader::fetch(const at::Tensor& tensor) {
  for (const auto& file : files_) file->reader.forget_storages(tensor);
  return read(tensor);
}

TensorTransform CheckpointReader::fetcher() {
  return [this](const at::Tensor& tensor) { return fetch(tensor); };
}

State CheckpointReader::filled(const State& part) {
  fetch({});  // frees the storages that were read
  State whole = transform_tensors(part, [&](const at::Tensor& tensor) { return read(tensor); });
  fetch({});
  return whole;
}

State CheckpointReader::add_file(const std::filesystem::path& path) {
  TorchReader& reader = files_.emplace_back(std::make_unique<File>(path))->reader;
  check_format_version(reader);
  State contents = reader.read_lazily();
  for (const auto& [place, kind] : reader.unread()) {
    if (kind == TorchReader::numpy_array) continue;  // Lightning's checkpoints have them in the hyperparameters
    warn(fmt::format("{}: the tensor '{}' is {}, so it is read as None.", path.string(), fmt::join(place, "/"), kind));
  }
  if (!contents.is<State::Dict>()) file_failure("it is no checkpoint, as it holds no dictionary");
  return contents;
}

at::Tensor CheckpointReader::read(const at::Tensor& tensor) {
  for (const auto& file : files_) {
    try {
      if (file->reader.has_deferred(tensor)) return file->reader.fetch(tensor);
    } catch (...) {
      rethrow_as_io_error(file->path);
    }
  }
  return tensor;
}

}  // namespace fulmen::detail
