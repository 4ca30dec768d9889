#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <typeindex>
#include <utility>

#include <fulmen/base/run_id.hpp>
#include <fulmen/run/accumulation.hpp>
#include <fulmen/run/logbook.hpp>
#include <fulmen/run/loss_watch.hpp>
#include <fulmen/run/position.hpp>
#include <fulmen/run/setup.hpp>
#include <fulmen/run/stops.hpp>
#include <fulmen/run/training_data.hpp>
#include <fulmen/tensor/device.hpp>

namespace fulmen::detail {

/// The loop that is running. An evaluation replaces it for as long as it lasts.
struct CurrentLoop {
  Stage stage = Stage::fit;
  bool sanity_checking = false;
  std::optional<std::int64_t> batches{};  ///< Over all of its loaders.
  std::int64_t batch_idx = 0;
  std::int64_t optimizer_idx = 0;
};

/// The parts of a run that need no template. `RunContext` shows them to everyone, and only the loops can reach them.
struct RunState {
  explicit RunState(RunSetup given) : setup{std::move(given)} {}
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  const RunSetup setup;
  CurrentLoop loop{.stage = setup.entry_point};
  Position position;
  Accumulation accumulation{setup.options};
  Stops stops{setup, position};
  TrainingData training_data;
  Logbook logbook;
  LossWatch loss_watch;
  Uploader uploader;
  bool has_own_loop = false;
  RunId id;
  std::map<std::type_index, std::shared_ptr<void>> shared;  ///< For `RunContext::shared`.
  // Two saved random states, which resume/random_streams.hpp explains.
  State setup_random;  ///< The program's stream, while training draws from another.
  State main_random;   ///< Training's stream, while the generators are switched to another.
};

}  // namespace fulmen::detail
