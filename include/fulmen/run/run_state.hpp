#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <typeindex>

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

/// One object of each type that somebody has asked for.
class SharedObjects {
 public:
  void* get(std::type_index type, std::shared_ptr<void> (*make)()) {
    std::shared_ptr<void>& object = objects_[type];
    if (!object) object = make();
    return object.get();
  }

 private:
  std::map<std::type_index, std::shared_ptr<void>> objects_;
};

/// The parts of a run that need no template. `RunContext` shows them to everyone, and only the loops can reach them.
struct RunState {
  explicit RunState(RunSetup given);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;
  ~RunState();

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
  SharedObjects shared;
  State setup_random;  ///< Where the generators go on for the hooks that set up, if they have a stream of their own.
  State main_random;   ///< Where the generators will go on, while they are on a detour.
};

}  // namespace fulmen::detail
