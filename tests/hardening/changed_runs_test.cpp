// A resumed run is the one that was saved, with what the code has changed since.

#include "support/pch.hpp"

#include <numeric>

#include "learner.hpp"
#include "support/files.hpp"
#include "support/one_weight.hpp"
#include "support/temp_dir.hpp"

namespace changed_runs_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using namespace hardening;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;

struct Fixture : Setup {
  support::TempDir dir;
  support::Warnings warnings;
};

TEST_CASE_METHOD(Fixture, "What a start hook does to weights and states is not done again", "[hardening]") {
  const auto prepare = [](Learner& learner) {
    learner.starting = [&learner] {
      learner.last->bias.data().fill_(3);
      learner.norm->reset_running_stats();
      learner.steps_begun = 0;
    };
  };
  Setup unbroken;
  Setup resumed;
  for (Learner* each : {&model, &unbroken.model, &resumed.model}) prepare(*each);
  unbroken.fit({.max_epochs = 2});
  save({.dirpath = dir.path()});
  fit({.max_epochs = 1});
  resumed.fit({.max_epochs = 2}, latest_checkpoint(dir.path()));
  CHECK(flat(resumed.model).equal(flat(unbroken.model)));
  CHECK(resumed.model.steps_begun == 20);
}

TEST_CASE_METHOD(Fixture, "An optimizer's option that the code has changed takes effect, once", "[hardening]") {
  using namespace optim;
  const auto [schedule, factor] = GENERATE(table<AnySchedule, double>({
      {AnySchedule{}, 1},
      {StepLR{{.gamma = 0.5, .step_size = 1}}, 0.25},
      {ReduceLROnPlateau{{.factor = 0.1, .patience = 0}}, 0.1},
      {WarmupCosineLR{{.total_steps = 4}}, 0.5},
  }));
  model.schedule = schedule;
  model.scheduling = {.interval = Interval::epoch, .monitor = "level"};
  model.validating = [&] { model.log("level", 1); };
  save({.dirpath = dir.path(), .every_n_train_steps = 1});
  fit({.max_steps = 22});
  model.sgd = {.lr = 1e-6, .momentum = 0.25};
  for (const int steps : {23, 24}) {
    fit({.max_steps = steps}, latest_checkpoint(dir.path()));
    CHECK_THAT(watcher.rates.back(), WithinRel(1e-6 * factor, 1e-12));
  }
  const State saved = read_checkpoint(latest_checkpoint(dir.path()).value()).at("optimizer_states").list().at(0);
  CHECK(saved.at("param_groups").list().at(0).at("momentum").as<double>() == 0.25);
}

std::vector<float> all_rows(int count) {
  std::vector<float> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

TEST_CASE_METHOD(Fixture, "With another batch size, a resumed epoch still has each row once", "[hardening]") {
  data = numbered_rows(80);
  model.norm->eval();  // for a batch of one row
  save({.dirpath = dir.path(), .every_n_train_steps = 1});
  batch_size = 8;
  fit({.max_steps = 5});
  batch_size = GENERATE(4, 3, 16, 50);
  if (batch_size < 50) fit({.max_steps = 6}, latest_checkpoint(dir.path()));
  batch_size = GENERATE(7, 64);
  fit({.max_epochs = 1}, latest_checkpoint(dir.path()));
  CHECK(std::ranges::is_permutation(model.rows, all_rows(80)));
  CHECK(support::warnings().empty());
}

TEST_CASE_METHOD(Fixture, "A container of other batches goes on from the same row, or is refused", "[hardening]") {
  const auto fit_in = [&](std::int64_t size, const TrainerOptions& options) {
    support::Batches batches;
    for (const Batch& batch : TensorLoader{data, {.batch_size = size}}) batches.push_back(batch);
    trainer(options).fit(model, batches, held_out, {.ckpt_path = latest_checkpoint(dir.path())});
  };
  save({.dirpath = dir.path(), .every_n_train_steps = 3});
  fit_in(8, {.max_steps = 3});
  CHECK_THROWS_WITH(fit_in(5, {.max_epochs = 1}), ContainsSubstring("after 24 rows of an epoch"));
  fit_in(4, {.max_epochs = 1});
  CHECK(model.rows == all_rows(40));
}

TEST_CASE_METHOD(Fixture, "After an exception in a batch, the resumed run is as an unbroken one", "[hardening]") {
  const TrainerOptions options{.accumulate_grad_batches = 3, .max_epochs = 1};
  Setup unbroken;
  unbroken.model.dropout = 0.3;
  const FitResult expected = unbroken.fit(options);
  Setup broken;
  broken.model.dropout = model.dropout = 0.3;
  broken.on_exception.emplace(CheckpointOnExceptionOptions{.path = dir / "e.ckpt"});
  broken.model.after_backward = [&, at = GENERATE(1, 4, 5, 6)] {
    if (broken.model.steps_begun == at) throw Killed{};
  };
  CHECK_THROWS_AS(broken.fit(options), Killed);
  CHECK(fit(options, dir / "e.ckpt").metrics == expected.metrics);
  CHECK(flat(model).equal(flat(unbroken.model)));
  CHECK(model.steps_begun == 10);
  CHECK(support::warnings().empty());
}

/// It remembers its last gradient, and has no `state_dict`.
template <bool declares_itself_stateless>
struct Forgetful {
  static constexpr bool stateless = declares_itself_stateless;
  std::vector<optim::ParamGroup<optim::SGDOptions>> groups;

  auto& param_groups() { return groups; }
  void zero_grad() {}
  void step() {}
};

TEST_CASE_METHOD(Fixture, "An optimizer without state_dict is not resumed, unless it has no state", "[hardening]") {
  Forgetful<false> forgetful{{{model.parameters(), {.lr = 1}}}};
  const State saved = optim::state_dict(forgetful);
  CHECK_THAT(support::warnings(), ContainsSubstring("no run can resume"));
  CHECK_THROWS_WITH(optim::load_state_dict(forgetful, saved), ContainsSubstring("stateless = true"));
  Forgetful<true> stateless{{{model.parameters(), {.lr = 2}}}};
  optim::load_state_dict(stateless, saved);
  CHECK(optim::learning_rates(stateless) == std::vector{1.0});
}

/// Two optimizers, whose gradients are 1. Its outputs cannot be saved, and it counts epochs through
/// `on_save_checkpoint`.
struct Rivals : Module {
  struct Output {
    torch::Tensor loss;
    const char* note;
  };

  torch::Tensor first = register_parameter("first", torch::zeros({}));
  torch::Tensor second = register_parameter("second", torch::zeros({}));
  int fails_at = -1;
  int epochs = 0;

  Output training_step(int batch, std::int64_t /*batch_idx*/, std::int64_t optimizer_idx) const {
    if (optimizer_idx == 1 && batch == fails_at) throw Killed{};
    return {(optimizer_idx == 0 ? first : second) * 1, ""};
  }
  auto configure_optimizers() {
    return std::tuple{optim::SGD{std::vector{first}, {.lr = 1, .momentum = 1}},
                      optim::SGD{std::vector{second}, {.lr = 1}}};
  }
  void on_train_epoch_end() { ++epochs; }
  void on_save_checkpoint(State& checkpoint) const { checkpoint["epochs"] = epochs; }
  void on_load_checkpoint(const State& checkpoint) { epochs = checkpoint.at("epochs").as<int>(); }
};

struct Reviewing : Rivals {
  void training_epoch_end(const auto& /*outputs*/) {}
};

TEST_CASE_METHOD(Fixture, "A resume undoes an update of a failed batch, and an epoch's end that came early",
                 "[hardening]") {
  const auto fit_rivals = [&](auto& rivals, const TrainerOptions& options) {
    Trainer<>{options}
        .with(ModelCheckpoint{{.dirpath = dir.path()}}, CheckpointOnException{})
        .fit(rivals, std::vector{0, 1, 2, 3}, {.ckpt_path = latest_checkpoint(dir.path())});
  };
  SECTION("of a module without training_epoch_end") {
    Rivals broken;
    broken.fails_at = GENERATE(-1, 1);
    support::message_of<Killed>([&] { fit_rivals(broken, {.max_steps = 2}); });
    Rivals resumed;
    fit_rivals(resumed, {.max_epochs = 1});
    CHECK(resumed.first.item<double>() == -(1 + 2 + 3 + 4));
    CHECK(resumed.second.item<double>() == -4);
    CHECK(resumed.epochs == 1);
  }
  SECTION("and refuses to go on without outputs") {
    Reviewing reviewing;
    fit_rivals(reviewing, {.max_steps = 2});
    CHECK_THROWS_WITH(fit_rivals(reviewing, {.max_epochs = 1}), ContainsSubstring("would miss that epoch's outputs"));
  }
}

TEST_CASE_METHOD(Fixture, "training_epoch_end gets the outputs from before a resume", "[hardening]") {
  Setup unbroken;
  unbroken.fit({.max_epochs = 1});
  const int step = GENERATE(7, 10);
  const bool stops = GENERATE(false, true);
  save(stops && step < 10 ? ModelCheckpointOptions{.dirpath = dir.path()}
                          : ModelCheckpointOptions{.dirpath = dir.path(), .every_n_train_steps = step});
  fit({.max_steps = stops ? step : 10});
  Setup resumed;
  resumed.fit({.max_epochs = 1}, latest_checkpoint(dir.path()));
  CHECK(resumed.model.epoch_losses.size(0) == 10);
  CHECK(resumed.model.epoch_losses.equal(unbroken.model.epoch_losses));
}

struct Stream {
  support::Batches batches = support::batches(1);
  int place = 0;
  int place_when_read = -1;

  const support::Batches& val_dataloader() { return place_when_read = place, batches; }
  [[nodiscard]] State state_dict() const { return place; }
  void load_state_dict(const State& state) { place = state.as<int>(); }
};

TEST_CASE_METHOD(Fixture, "Evaluating a checkpoint costs no live buffer its rows", "[hardening]") {
  replay.emplace();
  const auto push = [&](std::int64_t rows) {
    replay->push(torch::ones(rows));
    model.own.push(torch::ones(rows / 20));
  };
  push(320);
  save({.dirpath = dir.path()});
  fit({.max_epochs = 1});
  const torch::Tensor saved = flat(model);
  State checkpoint = read_checkpoint(saver->best_model_path());
  checkpoint["data_module"] = 5;
  write_checkpoint(dir / "best.ckpt", checkpoint);
  fit({.max_epochs = 1});
  push(1280);

  Stream stream{.place = 9};
  trainer({}).validate(model, stream, {.ckpt_path = dir / "best.ckpt"});
  CHECK(flat(model).equal(saved));
  CHECK(model.steps_begun == 10);
  CHECK(replay->size() == 1600);
  CHECK(model.own.size() == 80);
  CHECK(stream.place_when_read == 5);
  CHECK(stream.place == 9);
}

}  // namespace

}  // namespace changed_runs_test
