#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/callbacks/model_checkpoint/options.hpp>
#include <fulmen/callbacks/model_checkpoint/saver.hpp>
#include <fulmen/callbacks/run_folders.hpp>
#include <fulmen/callbacks/saving_run.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

/// A file that `ModelCheckpoint` keeps.
struct RankedCheckpoint {
  std::filesystem::path path;   ///< Within `dirpath`.
  std::optional<double> score;  ///< The monitor's value, if there is a monitor.
};

/// Saves checkpoints during a fit, and keeps the best. A file is ranked only by a value measured on its own weights:
/// a save that falls due before there is one waits for it.
class ModelCheckpoint {
 public:
  static constexpr CallbackOrder order =
      CallbackOrder::checkpoint;  ///< It saves once everyone else has had their turn.

  ModelCheckpoint();
  explicit ModelCheckpoint(ModelCheckpointOptions options);

  ModelCheckpoint(const ModelCheckpoint&);
  ModelCheckpoint& operator=(const ModelCheckpoint&);
  ModelCheckpoint(ModelCheckpoint&&) noexcept;
  ModelCheckpoint& operator=(ModelCheckpoint&&) noexcept;
  ~ModelCheckpoint();

  /// The files kept, best first.
  [[nodiscard]] std::vector<RankedCheckpoint> best_k_models() const;
  /// The best file, or an empty path.
  [[nodiscard]] std::filesystem::path best_model_path() const { return best().path; }
  /// Its score.
  [[nodiscard]] std::optional<double> best_model_score() const { return best().score; }
  /// Where `save_last` writes, or an empty path.
  [[nodiscard]] std::filesystem::path last_model_path() const {
    return options_.save_last && !folder_.last_name.empty() ? folder_.path.shown() / folder_.last_name : "";
  }

  /// A fit starts afresh.
  void setup(RunContext& run);
  /// A folder that cannot be written is an error before the first step. A save that a kill has prevented is made up.
  void on_train_start(auto& run) { start_training(detail::SavingRun::of(run)); }

  /// Where step and time intervals end.
  void on_train_batch_end(auto& run) {
    if (!run.is_stepping_batch()) return;
    reach(run, Moment::batch);
    if (options_.in_background && !is_idle(run)) saver_.reserve_memory(run);
  }

  /// A validation within an epoch saves too.
  void on_validation_end(auto& run) { reach(run, Moment::validation); }

  /// Where epoch intervals end.
  void on_train_epoch_end(auto& run) { reach(run, Moment::epoch); }

  /// Brings `last.ckpt` up to date.
  void on_train_end(auto& run) { end_training(detail::SavingRun::of(run)); }

  /// With `restore_best_weights`, loads them.
  void on_fit_end(const RunContext& run, torch::nn::Module& module) const;

  /// Waits for a save that an exception has left behind. From here on, a resumed run may take the files over.
  void teardown();

  /// Tells several of these apart in a checkpoint.
  [[nodiscard]] std::string state_key() const;
  /// The files kept, and whether a save is waiting.
  [[nodiscard]] State state_dict() const;
  /// Restores them for a resumed fit.
  void load_state_dict(const RunContext& run, const torch::nn::Module& /*module*/, const State& state);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Moment : std::uint8_t { batch, validation, epoch };

  /// A resumed run goes on from the stop, without the values that were logged while its epoch wound down.
  struct AtStop {
    bool waiting;
    std::int64_t validated_step;
  };

  /// Clocks, files and step values differ between ranks, which must save together.
  static State from_rank_zero(const detail::SavingRun& run, c10::function_ref<State()> decide);

  static bool on_any_rank(const detail::SavingRun& run, bool own);

  static bool is_idle(const RunContext& run) {
    return run.entry_point() != Stage::fit || run.sanity_checking() || run.options().fast_dev_run > 0;
  }

  static bool validates_each_epoch(const RunContext& run) {
    return run.options().val_check_interval.is_all() && run.options().check_val_every_n_epoch == 1;
  }

  [[nodiscard]] bool step_is_due(const RunContext& run) const;

  [[nodiscard]] bool epoch_is_due(const RunContext& run) const;

  [[nodiscard]] bool has_interval() const {
    return options_.every_n_epochs || options_.every_n_train_steps || options_.train_time_interval;
  }

  [[nodiscard]] bool keeps_newest() const;

  /// Whether a save falls due although no epoch ends, since perhaps none ever will. The steps between such saves
  /// double, so that a kill loses at most half of the work, and at most ten minutes.
  bool interim_is_due(const detail::SavingRun& run, Moment moment) const;

  [[nodiscard]] RankedCheckpoint best() const;

  void begin(const detail::SavingRun& run);

  void follow_mode(const State& decision);

  /// Finds the run's files, and which of the saves that were due in its checkpoint have been made.
  State prepare_folder(RunContext& run);

  std::string choose_last_name();

  /// The monitor's value, if it was measured on the present weights.
  [[nodiscard]] std::optional<double> fresh_score(RunContext& run, Moment moment) const;

  /// Nothing while a ranked save must wait. Otherwise an error, or the score and, if that earns a file, its name.
  [[nodiscard]] State decide(RunContext& run);

  void start_training(const detail::SavingRun& run);

  void end_training(const detail::SavingRun& run);

  /// All of a trainer's savers note what is due before the first one writes, so each file knows what the others owe.
  void reach(auto& run, Moment moment) {
    if (is_idle(run)) return;
    const auto saving = detail::SavingRun::of(run);
    saver_.advance(saving, folder_, /*waits=*/false);
    const auto ask = [&]<class Other>([[maybe_unused]] Other& other) {
      if constexpr (std::derived_from<Other, ModelCheckpoint> && !std::is_const_v<Other>)
        static_cast<ModelCheckpoint&>(other).note(saving, moment);
    };
    if (!is_noted_) detail::for_each_callback<hooks::on_train_epoch_end, order>(run.trainer().callbacks(), ask);
    if (!is_noted_) note(saving, moment);  // it is a part of another callback
    is_noted_ = false;
    save(saving);
  }

  void note(const detail::SavingRun& run, Moment moment);

  void mark_ranked(const RunContext& run);

  void save(const detail::SavingRun& run, bool may_rank = true);

  /// `last.ckpt` goes first, so that it is never behind. Both files hold these saves as still due, and a run that
  /// resumes from one sees from the folder whether they are.
  void write(const detail::SavingRun& run, const std::optional<detail::Ranking::Entry>& ranked);

  void load_best(torch::nn::Module& module) const;

  ModelCheckpointOptions options_;
  detail::CheckpointFolder folder_{options_.dirpath, detail::Ranking{options_.save_top_k}};
  detail::RunFolders folders_;
  Moment moment_ = Moment::batch;  // the latest that was noted
  std::optional<AtStop> at_stop_;
  bool has_begun_ = false;
  bool is_noted_ = false;
  bool ranked_is_due_ = false;
  bool last_is_due_ = false;
  bool catches_up_ = false;
  bool restarts_timer_ = false;
  std::int64_t ranked_step_ = -1;
  std::int64_t due_step_ = 0;       // when a save last fell due
  std::int64_t interim_step_ = -1;  // when one did although no epoch ended
  std::int64_t validations_ = 0;
  std::int64_t validated_step_ = -1;  // when a validation last logged the monitor
  std::optional<std::pair<std::int64_t, std::int64_t>> last_saved_at_;
  Clock::time_point timer_ = Clock::now();
  detail::Saver saver_;  // last, since its thread uses the folder
};

}  // namespace fulmen
