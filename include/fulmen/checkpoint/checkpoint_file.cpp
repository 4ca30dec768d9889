#include <exception>
#include <system_error>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/checkpoint_job.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>
#include <fulmen/formats/torch/torch_writer.hpp>

namespace fulmen::detail {

namespace {

/// Keeps a checkpoint with spoiled weights from replacing a sound one.
void spare_earlier_file(const State& checkpoint, CheckpointJob::Paths& paths) {
  const auto [weight, buffer] = spoilage_of(checkpoint);
  if (!weight && !buffer) return;
  if (std::error_code unknown; weight && is_regular_file(paths.front(), unknown)) paths.front() += ".not_finite";
  if (buffer && has_sound_buffer(paths.front(), *buffer)) set_aside(paths.front(), paths.front());
  warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", weight ? *weight : *buffer,
                   paths.front().string()));
}

}  // namespace

State with_versions(State checkpoint) {
  checkpoint[format_version_key] = checkpoint_format_version;
  // Lightning rewrites checkpoints from before 2.0, and warns about those newer than itself.
  if (!checkpoint.contains("pytorch-lightning_version")) checkpoint["pytorch-lightning_version"] = "2.0.0";
  return checkpoint;
}

State peek(const std::filesystem::path& path, const char* key) try {
  const InputFile file{path};
  return TorchReader{file}.read({key});
} catch (const std::exception&) {
  return {};
}

void write_on_all_ranks(const Ranks& ranks, const std::filesystem::path& path, const State& checkpoint) {
  CheckpointJob job{ranks, {path}, checkpoint, /*in_background=*/false, {spare_earlier_file}};
  job.advance(ranks, /*waits=*/true);
}

}  // namespace fulmen::detail

namespace fulmen {

void write_checkpoint(const std::filesystem::path& path, const State& checkpoint) {
  if (!checkpoint.is<State::Dict>() && !checkpoint.is_none()) throw IoError{path, "a checkpoint must be a dictionary"};
  detail::write_torch_files({path}, detail::with_versions(checkpoint));
}

State read_checkpoint(const std::filesystem::path& path) {
  detail::CheckpointReader reader;
  return reader.filled(reader.open(path));
}

void merge_checkpoint(const std::filesystem::path& sharded, const std::filesystem::path& merged) {
  detail::CheckpointReader reader;
  const State checkpoint = detail::with_versions(reader.open(sharded));
  detail::write_torch_files({merged}, checkpoint, reader.fetcher());
  if (std::error_code unknown; equivalent(sharded, merged, unknown)) detail::remove_other_shards(sharded, "");
}

}  // namespace fulmen
