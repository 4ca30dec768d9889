#include "support/pch.hpp"

#include <csignal>

#include <catch2/matchers/catch_matchers_predicate.hpp>

#include "hardening/every_hook.hpp"
#include "support/temp_dir.hpp"
#include "support/threads.hpp"
#include "support/warnings.hpp"

namespace exceptions_test {

namespace {

using namespace fulmen;
using every_hook::Model;
using support::count_threads;
using support::journal;
using support::Lines;
using support::threads_fall_to;

/// Its base is one that a loop might be tempted to catch.
struct Planted : std::out_of_range {
  explicit Planted(std::size_t its_call) : std::out_of_range{"planted"}, call{its_call} {}
  std::size_t call;
};

/// All that a run borrows from the thread, the process and the module.
std::string borrowed_state(const Module& model) {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  std::string state =
      fmt::format("grad {}, autocast {} {} {}, threads {}, handler {}, training {}", torch::GradMode::is_enabled(),
                  at::autocast::is_autocast_enabled(at::kCPU),
                  c10::toString(at::autocast::get_autocast_dtype(at::kCPU)), at::autocast::is_autocast_cache_enabled(),
                  torch::get_num_threads(), fmt::ptr(reinterpret_cast<void*>(action.sa_handler)), model.is_training());
  for (const auto& child : model.children()) state += fmt::format(" {}", child->is_training());
  for (const auto& parameter : model.parameters())
    state += fmt::format(", requires_grad {}", parameter.requires_grad());
  return state;
}

struct Saver {
  static constexpr auto order = CallbackOrder::checkpoint;
  std::filesystem::path path;
  void on_train_epoch_end(auto& run) { run.save_checkpoint(path); }
};

auto make_trainer(const std::filesystem::path& path, int steps = 2) {
  return Trainer<Cpu, SingleDevice, Fp16Mixed>{{.limit_predict_batches = 2,
                                                .limit_test_batches = 2,
                                                .limit_train_batches = 2,
                                                .limit_val_batches = 2,
                                                .log_every_n_steps = 1,
                                                .max_steps = steps,
                                                .track_grad_norm = 2}}
      .with(every_hook::Callback{}, Saver{path}, CheckpointOnSignal{{.path = path}});
}

using Subject = decltype(make_trainer({}));
using Action = std::function<void(Subject&, Model&)>;

void fit(Subject& trainer, Model& model) { trainer.fit(model); }

Lines without_spans(Lines lines) {
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("C.on_span"); });
  return lines;
}

/// What runs if that call throws: all before it, then everyone's `on_exception` and `teardown`, once.
Lines expected_after(const Lines& whole, std::size_t call) {
  if (whole[call].ends_with("teardown")) return without_spans(whole);
  Lines lines(whole.begin(), whole.begin() + static_cast<std::ptrdiff_t>(call) + 1);
  lines.insert(lines.end(), {"C.on_exception", "M.on_exception"});
  std::ranges::copy_if(whole, std::back_inserter(lines), [](const auto& line) { return line.ends_with(".teardown"); });
  return without_spans(lines);
}

/// A state is fetched before a load, in case that fails. One who cannot give it yet is taken to have none.
bool is_asked_before_loading(const Lines& whole, std::size_t call) {
  const Lines rest = without_spans({whole.begin() + static_cast<std::ptrdiff_t>(call) + 1, whole.end()});
  if (!whole[call].ends_with("state_dict") || whole[call].ends_with("load_state_dict")) return false;
  const bool opens_span = whole[call].starts_with("C.on_span") && rest.front().ends_with(".state_dict");
  return rest.at(opens_span ? 1 : 0).ends_with(".load_state_dict");
}

/// Throws from the first and the last call of each hook, which in a fit are in the sanity check and in validation.
void throw_from_each_hook(const Action& action, std::set<std::string>& thrown) {
  const support::TempDir folder;
  const auto record = [&](const Action& undisturbed) {
    Model model;
    auto trainer = make_trainer(folder / "a.ckpt");
    journal.lines.clear();
    undisturbed(trainer, model);
    return journal.lines;
  };
  journal = {};
  const Lines whole_fit = record(fit);
  std::set<std::ptrdiff_t> thread_counts;
  journal.after_each = [&] { thread_counts.insert(count_threads()); };
  const Lines whole = record(action);
  REQUIRE(thread_counts.size() > 1);  // some hooks ran beside the loader's workers
  const std::ptrdiff_t threads = *thread_counts.begin();

  for (std::size_t call = 0; call < whole.size(); ++call) {
    const auto here = whole.begin() + static_cast<std::ptrdiff_t>(call);
    if (std::count(whole.begin(), here, *here) > 0 && std::count(here, whole.end(), *here) > 1) continue;
    if (is_asked_before_loading(whole, call)) continue;
    CAPTURE(call, whole[call]);
    Model model;
    auto trainer = make_trainer(folder / "a.ckpt");
    const std::string before = borrowed_state(model);
    journal = {.lines = {}, .after_each = [call] {
                 if (journal.lines.size() == call + 1) throw Planted{call};
               }};
    CHECK_THROWS_MATCHES(action(trainer, model), Planted,
                         Catch::Matchers::Predicate<Planted>([&](const Planted& error) { return error.call == call; }));
    thrown.insert(whole[call].substr(0, whole[call].find(' ')));
    const auto later = journal.lines.begin() + static_cast<std::ptrdiff_t>(call) + 1;
    const auto loses_nothing = [](const std::string& line) {  // states go back, and what was logged is written
      return line.ends_with(".load_state_dict") || line.starts_with("C.on_log_");
    };
    journal.lines.erase(std::remove_if(later, journal.lines.end(), loses_nothing), journal.lines.end());
    CHECK(without_spans(journal.lines) == expected_after(whole, call));
    REQUIRE(borrowed_state(model) == before);
    REQUIRE(threads_fall_to(threads));
    CHECK_THROWS_AS(model.context(), MisconfigurationError);

    journal = {};
    CHECK(trainer.fit(model).global_step == 2);
    CHECK(journal.lines == whole_fit);
  }
}

/// Each hook of the table, on each kind of class that may have it. `on_exception` has a test of its own.
std::set<std::string> hooks_in_the_table() {
  namespace role = fulmen::detail::role;
  std::set<std::string> hooks;
  const auto add = [&](const std::string& name, unsigned who) {
    if (name == "on_exception") return;
    if ((who & role::modules) != 0) hooks.insert("M." + name);
    if ((who & role::callbacks) != 0) hooks.insert("C." + name);
    if ((who & role::data_modules) != 0) hooks.insert("D." + name);
  };
#define ADD_HOOK(name, who, ...) add(#name, role::who);
  FULMEN_DETAIL_HOOKS(ADD_HOOK)
#undef ADD_HOOK
  return hooks;
}

/// The caller gets its state back from each call that throws, while the run is still open.
void drive_by_hand(Subject& trainer, Model& model) {
  auto run = trainer.start(model);
  const std::string before = borrowed_state(model);
  try {
    for (int step = 0; step < 2; ++step) run.step(torch::ones({2, 2}));
    run.log("between", 1);
    run.test();
    run.end_epoch(every_hook::loader());
  } catch (const Planted&) {
    CHECK(borrowed_state(model) == before);
    throw;
  }
  run.finish();
}

TEST_CASE("an exception from any hook in any stage arrives intact and leaves nothing behind", "[hardening]") {
  const support::TempDir folder;
  const support::Warnings quiet;  // a resume inside an epoch warns about training_epoch_end
  const RunOptions saved{.ckpt_path = folder / "one_step.ckpt"};
  every_hook::Data data;
  journal = {};
  Model trained;
  make_trainer(*saved.ckpt_path, 1).fit(trained, data);
  const std::map<std::string, Action> actions{
      {"fit", fit},
      {"validate", [](auto& trainer, Model& model) { trainer.validate(model); }},
      {"test", [](auto& trainer, Model& model) { trainer.test(model); }},
      {"predict", [](auto& trainer, Model& model) { trainer.predict(model); }},
      {"resumed fit with a data module", [&](auto& trainer, Model& model) { trainer.fit(model, data, saved); }},
      {"validate with a data module", [&](auto& trainer, Model& model) { trainer.validate(model, data, saved); }},
      {"test with a data module", [&](auto& trainer, Model& model) { trainer.test(model, data); }},
      {"predict with a data module", [&](auto& trainer, Model& model) { trainer.predict(model, data); }},
      {"a user's loop", drive_by_hand},
      {"a user's loop without gradients", [](auto& trainer, Model& model) {
         const torch::NoGradGuard no_grad;
         drive_by_hand(trainer, model);
       }}};
  std::set<std::string> thrown;
  for (const auto& action : actions) {
    CAPTURE(action.first);
    throw_from_each_hook(action.second, thrown);
  }
  CHECK(thrown == hooks_in_the_table());
}

/// Hooks run inside its step, under autocast and while the other optimizer's parameter is frozen.
struct Manual : support::Line, support::Observer<'M'> {
  static constexpr bool automatic_optimization = false;

  void training_step(const support::Batch& batch, auto& optimizers) {
    for (const std::int64_t index : {0, 1}) {
      const auto only_this = optimizers.toggle(index);
      optimizers.zero_grad(index);
      optimizers.backward(loss(batch));
      optimizers.step(index);
    }
  }
  auto configure_optimizers() { return std::tuple{optim::SGD{std::vector{weight}}, optim::SGD{std::vector{bias}}}; }
};

TEST_CASE("an exception from any hook in manual optimization leaves nothing behind", "[hardening]") {
  Manual model;
  Trainer<Cpu, SingleDevice, Bf16Mixed> trainer{{.max_epochs = 1}};
  const auto fit_once = [&] { return trainer.fit(model, support::batches(1)).global_step; };
  const std::string before = borrowed_state(model);
  journal = {};
  fit_once();
  const Lines whole = journal.lines;
  REQUIRE(std::ranges::count(whole, "M.on_before_optimizer_step") == 2);

  for (std::size_t call = 0; call < whole.size(); ++call) {
    CAPTURE(call, whole[call]);
    journal = {.lines = {}, .after_each = [call] {
                 if (journal.lines.size() == call + 1) throw Planted{call};
               }};
    CHECK_THROWS_AS(fit_once(), Planted);
    CHECK(std::ranges::count(journal.lines, "M.teardown") == 1);
    REQUIRE(borrowed_state(model) == before);
    journal = {};
    CHECK(fit_once() == 1);
    CHECK(journal.lines == whole);
  }
}

TEST_CASE("a hook that throws while another exception is on its way only warns", "[hardening]") {
  const std::string hook = GENERATE("C.on_exception", "M.on_exception", "C.teardown", "M.teardown");
  const support::TempDir folder;
  const support::Warnings warnings;
  Model model;
  auto trainer = make_trainer(folder / "a.ckpt");
  const std::string before = borrowed_state(model);
  journal = {.lines = {}, .after_each = [&] {
               if (journal.lines.back() == "M.validation_step") throw Planted{0};
               if (journal.lines.back() == hook) throw std::domain_error{"second"};
             }};
  CHECK_THROWS_AS(trainer.fit(model), Planted);
  const Lines lines = without_spans(std::exchange(journal, {}).lines);
  CHECK(Lines(lines.end() - 4, lines.end()) == Lines{"C.on_exception", "M.on_exception", "C.teardown", "M.teardown"});
  CHECK(support::Warnings::messages() == Lines{hook.substr(2) + " threw: second"});
  CHECK(borrowed_state(model) == before);
  CHECK(trainer.fit(model).global_step == 2);
}

}  // namespace

}  // namespace exceptions_test
