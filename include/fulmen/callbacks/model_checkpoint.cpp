#include <algorithm>

#include <c10/util/ScopeExit.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/callbacks/model_checkpoint/option_rules.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/run/monitor.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen {

namespace {

/// The mode as rank 0 has sent it in a decision.
Mode decided_mode(const State& decision) { return decision.at("rises").as<bool>() ? Mode::max : Mode::min; }

}  // namespace

ModelCheckpoint::ModelCheckpoint() : ModelCheckpoint(ModelCheckpointOptions{}) {}

ModelCheckpoint::ModelCheckpoint(ModelCheckpointOptions options) : options_{std::move(options)} {
  detail::check_saver_options(options_);
}

ModelCheckpoint::ModelCheckpoint(const ModelCheckpoint&) = default;

ModelCheckpoint& ModelCheckpoint::operator=(const ModelCheckpoint&) = default;

ModelCheckpoint::ModelCheckpoint(ModelCheckpoint&&) noexcept = default;

ModelCheckpoint& ModelCheckpoint::operator=(ModelCheckpoint&&) noexcept = default;

ModelCheckpoint::~ModelCheckpoint() = default;

std::vector<RankedCheckpoint> ModelCheckpoint::best_k_models() const {
  std::vector<RankedCheckpoint> models;
  for (const auto& entry : folder_.ranking.entries())
    models.push_back({folder_.path.shown() / entry.name, entry.score});
  return models;
}

void ModelCheckpoint::setup(RunContext& run) {
  if (run.entry_point() != Stage::fit) return;
  *this = ModelCheckpoint{options_};
  if (const auto& from = run.run_options().ckpt_path) folder_.resumed_from.emplace(*from);
  using Use = detail::RunFolders::Use;
  detail::RunFolders::declare(run, folder_.path.full(),
                              options_.save_last || detail::keeps_newest(options_) ? Use::restarts : Use::best_files);
}

void ModelCheckpoint::on_fit_end(const RunContext& run, torch::nn::Module& module) const {
  if (options_.restore_best_weights && !is_idle(run) && !best().path.empty()) load_best(module);
}

void ModelCheckpoint::teardown() {
  const auto afterwards = c10::make_scope_exit([&] {
    folder_.release_names();
    folders_.leave();
  });
  saver_.abandon(folder_);
}

std::string ModelCheckpoint::state_key() const {
  return fmt::format("ModelCheckpoint({}, {})", options_.monitor, options_.mode.value_or(Mode::min));
}

State ModelCheckpoint::state_dict() const {
  State state = folder_.state();
  state["waiting"] = at_stop_ ? at_stop_->waiting : ranked_is_due_;
  state["last_is_due"] = last_is_due_;
  if (!at_stop_) state["moment"] = static_cast<int>(moment_);
  state["ranked_step"] = ranked_step_;
  state["interim_step"] = interim_step_;
  state["validated_step"] = at_stop_ ? at_stop_->validated_step : validated_step_;
  return state;
}

bool ModelCheckpoint::interim_is_due(const detail::SavingRun& run, Moment moment) const {
  constexpr std::int64_t first_step = 100;
  constexpr std::chrono::minutes longest_pause{10};
  const std::int64_t step = run->global_step();
  if (detail::has_interval(options_) || step == 0 || run->is_last_batch() || run->epoch_cut_short()) return false;
  if (moment == Moment::validation) return detail::validates_each_epoch(*run);
  if (moment == Moment::epoch || run->num_batches() || run.limits_epochs()) return false;
  if (step >= std::max(first_step, 2 * due_step_)) return true;
  return step % 10 == 0 && run.from_rank_zero([&] { return Clock::now() - timer_ >= longest_pause; }).as<bool>();
}

RankedCheckpoint ModelCheckpoint::best() const {
  const detail::Ranking::Entry* entry = folder_.ranking.best();
  return entry != nullptr ? RankedCheckpoint{folder_.path.shown() / entry->name, entry->score} : RankedCheckpoint{};
}

void ModelCheckpoint::begin(const detail::SavingRun& run) {
  if (std::exchange(has_begun_, true)) return;
  due_step_ = run->global_step();
  folders_.enter(run, folder_.path.shown() / "any.ckpt");
  const State found = run.from_rank_zero([&] { return prepare_folder(*run); });
  if (!run->is_global_zero()) folder_.load(found.at("folder"));
  folder_.ranking.set_mode(decided_mode(found));
  if (found.at("is_ranked").as<bool>()) mark_ranked(*run);
  last_is_due_ = found.at("last_is_due").as<bool>();
}

State ModelCheckpoint::prepare_folder(RunContext& run) {
  const Mode mode = detail::known_mode(run, options_.monitor, options_.mode).value_or(Mode::min);
  folder_.ranking.set_mode(mode);
  if (detail::RunFolders::is_branch(run)) folder_.start_afresh();
  const bool is_carried_on = folder_.resumed_from && folder_.carry_on();
  if (!is_carried_on) folder_.last_name.clear();
  if (options_.save_last) folder_.last_name = choose_last_name();
  const bool has_score = options_.monitor.empty() || fresh_score(run, moment_);
  return {{"folder", folder_.state(/*lists_all=*/true)},
          {"rises", mode == Mode::max},
          {"is_ranked",
           ranked_is_due_ && catches_up_ && (is_carried_on ? folder_.ranking.has_step(run.global_step()) : has_score)},
          {"last_is_due", last_is_due_ && is_carried_on && !folder_.has_last_of(run.global_step())}};
}

std::string ModelCheckpoint::choose_last_name() {
  std::string name = folder_.choose_last_name();
  if (name != folder_.last_name && name != "last.ckpt") {
    warn(
        fmt::format("[ModelCheckpoint] {} holds another run's last.ckpt, or a damaged one, so this one writes {}. To "
                    "carry that run on pass ckpt_path; else give each run its own dirpath.",
                    folder_.path.shown().string(), name));
  }
  return name;
}

std::optional<double> ModelCheckpoint::fresh_score(RunContext& run, Moment moment) const {
  const std::string& monitor = options_.monitor;
  const bool fresh = validated_step_ == run.global_step() ||
                     run.was_logged(monitor, moment == Moment::epoch ? LoggedBy::training : LoggedBy::training_step);
  if (const auto value = fresh ? run.metrics().find(monitor) : std::nullopt) return value;
  if (monitor == "step") return static_cast<double>(run.global_step());
  if (monitor == "epoch") return static_cast<double>(run.current_epoch());
  return std::nullopt;
}

State ModelCheckpoint::decide(RunContext& run) {
  const auto score = fresh_score(run, moment_);
  if (!score && !options_.monitor.empty()) {
    // A loop of your own may log the monitor only once its first validation has returned.
    const bool overdue = (moment_ == Moment::validation &&
                          (detail::has_interval(options_) || !detail::validates_each_epoch(run) || validations_ > 1)) ||
                         (moment_ == Moment::epoch && detail::validates_each_epoch(run) && !run.epoch_cut_short());
    const bool known = run.metrics().contains(options_.monitor) || run.was_logged(options_.monitor, LoggedBy::training);
    return overdue && !known ? State{{"logged", detail::listed_names(run.metrics())}} : State{};
  }
  const detail::NameFields fields{run.current_epoch(), run.global_step(), run.metrics()};
  const auto stem = detail::format_file_name(options_.filename, fields, options_.auto_insert_metric_name);
  const Mode mode = detail::required_mode(run, "ModelCheckpoint", options_.monitor, options_.mode);
  folder_.ranking.set_mode(mode);
  return {
      {"score", score}, {"rises", mode == Mode::max}, {"name", folder_.choose_name(stem, score, run.global_step())}};
}

void ModelCheckpoint::start_training(const detail::SavingRun& run) {
  if (is_idle(*run)) return;
  begin(run);
  timer_ = Clock::now();
  if (std::exchange(catches_up_, false)) save(run);
}

void ModelCheckpoint::end_training(const detail::SavingRun& run) {
  if (is_idle(*run)) return;
  last_is_due_ = options_.save_last;  // hooks may have changed weights and states since, without a step
  save(run, /*may_rank=*/false);
  saver_.advance(run, folder_, /*waits=*/true);
  if (run->is_global_zero() && !saver_.has_met_spoilage()) folder_.discard();
  if (ranked_is_due_ && folder_.ranking.best() == nullptr && run->is_global_zero()) {
    warn(fmt::format("[ModelCheckpoint] kept no best file: '{}' was never logged in time.", options_.monitor));
  }
}

void ModelCheckpoint::note(const detail::SavingRun& run, Moment moment) {
  begin(run);
  at_stop_ =
      run->epoch_cut_short() ? std::optional{at_stop_.value_or(AtStop{ranked_is_due_, validated_step_})} : std::nullopt;
  bool due = moment == Moment::validation
                 ? !detail::validates_each_epoch(*run) && detail::epoch_save_is_due(options_, *run)
                 : detail::step_save_is_due(options_, *run) ||
                       (moment == Moment::epoch && detail::epoch_save_is_due(options_, *run));
  if (const auto& time = options_.train_time_interval; time && moment == Moment::batch) {
    due = run.from_rank_zero([&] { return Clock::now() - timer_ >= *time; }).as<bool>();
    restarts_timer_ = due;
  }
  if (interim_is_due(run, moment)) {
    due = true;
    interim_step_ = run->global_step();
  } else if (moment == Moment::epoch && std::exchange(interim_step_, -1) == run->global_step()) {
    ranked_step_ = -1;  // the epoch's end replaces that file, or a loop that counts epochs would do this one again
    last_saved_at_.reset();
  }
  if (due && !detail::has_interval(options_)) {
    due_step_ = run->global_step();
    restarts_timer_ = true;
  }
  if (moment == Moment::validation) {
    ++validations_;
    bool is_logged = run->was_logged(options_.monitor, LoggedBy::evaluation);
    if (run->world_size() > 1) is_logged = std::ranges::any_of(run.ranks().all_gather(is_logged), &State::as<bool>);
    if (is_logged) validated_step_ = run->global_step();
  }
  ranked_is_due_ = options_.save_top_k != 0 && (ranked_is_due_ || (due && ranked_step_ != run->global_step()));
  last_is_due_ = options_.save_last && due && last_saved_at_ != std::pair{run->global_step(), run->total_batches()};
  moment_ = moment;
  is_noted_ = true;
}

void ModelCheckpoint::mark_ranked(const RunContext& run) {
  ranked_is_due_ = false;
  ranked_step_ = run.global_step();
}

void ModelCheckpoint::save(const detail::SavingRun& run, bool may_rank) {
  if ((ranked_is_due_ && may_rank) || last_is_due_) saver_.advance(run, folder_, /*waits=*/true);

  const State decision = ranked_is_due_ && may_rank ? run.from_rank_zero([&] { return decide(*run); }) : State{};
  if (const State* logged = decision.find("logged")) {
    detail::misconfigured(
        "[ModelCheckpoint] monitor '{}' is not logged. Log it, or choose from: {}. If validation_step logs it, give "
        "fit validation data, or in a loop of your own call run->validate first.",
        options_.monitor, logged->as<std::string>());
  }
  if (!decision.is_none()) folder_.ranking.set_mode(decided_mode(decision));
  std::optional<detail::Ranking::Entry> ranked;
  if (const auto name = detail::saved_or<std::optional<std::string>>(decision, "name", {})) {
    ranked = {*name, decision.at("score").as<std::optional<double>>(), run->global_step()};
  } else if (!decision.is_none()) {
    mark_ranked(*run);
  }
  if (ranked || last_is_due_) write(run, ranked);
  if (std::exchange(restarts_timer_, false)) timer_ = Clock::now();
}

void ModelCheckpoint::write(const detail::SavingRun& run, const std::optional<detail::Ranking::Entry>& ranked) {
  if (options_.save_last) folder_.last_name = run.from_rank_zero([&] { return choose_last_name(); }).as<std::string>();
  detail::Saver::Save save;
  if (options_.save_last) save.files.push_back({folder_.id(), folder_.last_name, run->global_step()});
  if (ranked) {
    save.files.push_back(
        {folder_.id(), ranked->name, ranked->step, /*is_ranked=*/true, ranked->score, detail::keeps_newest(options_)});
    save.ranked = ranked->name;
    save.loser = folder_.ranking.add(*ranked);
  }

  saver_.start(run, folder_, std::move(save), options_.in_background);
  if (ranked) mark_ranked(*run);
  last_is_due_ = false;
  last_saved_at_ = {run->global_step(), run->total_batches()};
}

void ModelCheckpoint::load_best(torch::nn::Module& module) const {
  const detail::ModelSnapshot before{module, detail::ModelSnapshot::little_memory};
  try {
    detail::CheckpointReader reader;
    detail::restore_weights(module, reader.open(best().path, /*with_shards=*/false), reader.fetcher());
  } catch (...) {
    before.restore();
    detail::rethrow_as_io_error(best().path);
  }
}

void ModelCheckpoint::load_state_dict(const RunContext& run, const torch::nn::Module& /*module*/, const State& state) {
  folder_.load(state);
  detail::RunFolders::declare_saver(run, folder_.id());
  interim_step_ = state.at("interim_step").as<std::int64_t>();
  ranked_is_due_ = state.at("waiting").as<bool>();
  last_is_due_ = options_.save_last && state.at("last_is_due").as<bool>();
  catches_up_ = state.contains("moment");
  if (catches_up_) moment_ = static_cast<Moment>(detail::saved_count(state, "moment", static_cast<int>(Moment::epoch)));
  ranked_step_ = state.at("ranked_step").as<std::int64_t>();
  validated_step_ = state.at("validated_step").as<std::int64_t>();
}

}  // namespace fulmen
