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

#include <fulmen/base/count.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/callbacks/model_checkpoint/saver.hpp>
#include <fulmen/callbacks/saving.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [model-checkpoint-options]
/// When `ModelCheckpoint` saves, and what it keeps. Set at most one of the three intervals.
struct ModelCheckpointOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool auto_insert_metric_name = true;            ///< Whether `{epoch}` gives `epoch=3`, or `3`.
  std::filesystem::path dirpath = "checkpoints";  ///< The folder, created if absent.
  std::optional<Count> every_n_epochs{};          ///< Saves in every n-th epoch.
  std::optional<Count> every_n_train_steps{};     ///< Saves after every n-th update.
  std::string filename = "{epoch}-{step}";        ///< Fields are these two and any metric: `{val_loss:.2f}`.
  bool in_background = false;         ///< Training waits only for a copy in memory, which the run then keeps.
  std::optional<Mode> mode{};         ///< Which way the monitor is better. By default the metric tells.
  std::string monitor{};              ///< The metric that ranks files. Without one, newer is better.
  bool restore_best_weights = false;  ///< The model has those of the best file when the fit ends.
  bool save_last = false;             ///< Also writes `last.ckpt`, at each interval and at the end.
  Count save_top_k = 1;               ///< The files to keep: 0 for none, -1 for all.
  std::optional<std::chrono::duration<double>> train_time_interval{};  ///< Saves after this much time.
};
// [/model-checkpoint-options]

/// A file that `ModelCheckpoint` keeps.
struct RankedCheckpoint {
  std::filesystem::path path;   ///< Within `dirpath`.
  std::optional<double> score;  ///< The monitor's value, if there is a monitor.
};

/// Saves checkpoints during a fit, and keeps the best. A file is ranked only by a value measured on its own weights:
/// a save that falls due before there is one waits for it.
class ModelCheckpoint {
 public:
  static constexpr CallbackOrder order = CallbackOrder::checkpoint;  ///< It saves after all other callbacks.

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
  /// The best file's score.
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

  static bool is_idle(const RunContext& run) {
    return run.entry_point() != Stage::fit || run.sanity_checking() || run.options().fast_dev_run > 0;
  }

  /// Whether a save falls due although no epoch ends, since perhaps none ever will. The steps between such saves
  /// double, so that a kill loses at most half of the work, and at most ten minutes.
  bool interim_is_due(const detail::SavingRun& run, Moment moment) const;

  [[nodiscard]] RankedCheckpoint best() const;

  /// Enters the folder, once for each fit, and gives all ranks what rank 0 finds there.
  void begin(const detail::SavingRun& run);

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

  /// Works out which saves are due at this moment.
  void note(const detail::SavingRun& run, Moment moment);

  void mark_ranked(const RunContext& run);

  /// Makes the saves that are due.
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
  bool catches_up_ = false;  // a resumed run makes the saves that were due in its checkpoint
  bool restarts_timer_ = false;
  std::int64_t ranked_step_ = -1;   // when a file was last ranked
  std::int64_t due_step_ = 0;       // when a save last fell due
  std::int64_t interim_step_ = -1;  // when one did although no epoch ended
  std::int64_t validations_ = 0;
  std::int64_t validated_step_ = -1;                                    // when a validation last logged the monitor
  std::optional<std::pair<std::int64_t, std::int64_t>> last_saved_at_;  // updates and batches
  Clock::time_point timer_ = Clock::now();
  detail::Saver saver_;  // last, since its thread uses the folder
};

}  // namespace fulmen
