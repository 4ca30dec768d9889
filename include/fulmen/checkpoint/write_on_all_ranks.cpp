#include <system_error>

#include <fmt/format.h>

#include <fulmen/checkpoint/checkpoint_job.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/checkpoint/write_on_all_ranks.hpp>

namespace fulmen::detail {

namespace {

/// Weights that are not finite take no other file's place.
void spare_earlier_file(const State& checkpoint, CheckpointJob::Paths& paths) {
  const auto [weight, buffer] = spoilage_of(checkpoint);
  if (!weight && !buffer) return;
  if (std::error_code unknown; weight && is_regular_file(paths.front(), unknown)) paths.front() += ".not_finite";
  if (buffer && has_sound_buffer(paths.front(), *buffer)) set_aside(paths.front(), paths.front());
  warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", weight ? *weight : *buffer,
                   paths.front().string()));
}

}  // namespace

void write_on_all_ranks(const Ranks& ranks, const std::filesystem::path& path, const State& checkpoint) {
  CheckpointJob job{ranks, {path}, checkpoint, /*in_background=*/false, {spare_earlier_file}};
  job.advance(ranks, /*waits=*/true);
}

}  // namespace fulmen::detail
