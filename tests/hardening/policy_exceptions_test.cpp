#include "support/pch.hpp"

#include <fulmen/distributed.hpp>

#include "support/journal.hpp"
#include "support/line.hpp"
#include "support/threads.hpp"

namespace policy_exceptions_test {

namespace {

using support::journal;

/// It has every hook that modules and callbacks share, and fails inside and around the calls that start threads.
struct Accelerator : fulmen::Cpu, support::Observer<'A'> {
  using Cpu::Cpu;

  void connect(const fulmen::RunContext& /*run*/) { note("connect"); }
  void dispatch(auto& /*run*/, auto& next) {
    next();
    note("dispatch");
  }
  auto training_step(auto& /*run*/, auto& module, auto& batch, auto& next) {
    auto output = next(module, batch);
    note("training_step");
    return output;
  }
  void post_training(auto& /*run*/) { note("post_training"); }
  void post_dispatch(auto& /*run*/) { note("post_dispatch"); }
};

struct Model : support::Line {
  [[nodiscard]] Model replicate() const { return {}; }
  torch::Tensor training_step(const support::Batch& batch) const { return loss(batch); }
  void validation_step(const support::Batch& batch) const { log("loss", loss(batch)); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

TEST_CASE("an exception from a policy's hook or call leaves none of DataParallel's threads", "[hardening]") {
  const bool fits = GENERATE(true, false);
  const auto data = support::batches(1);
  Model model;
  fulmen::Trainer<Accelerator, fulmen::DataParallel, fulmen::Bf16Mixed> trainer{{.max_epochs = 1},
                                                                                Accelerator{{.devices = 2}}};
  const auto act = [&] { fits ? trainer.fit(model, data, data).metrics : trainer.validate(model, data); };
  journal = {};
  act();  // LibTorch starts its own threads once
  std::set<std::ptrdiff_t> thread_counts;
  journal = {.lines = {}, .after_each = [&] { thread_counts.insert(support::count_threads()); }};
  act();
  REQUIRE(thread_counts.size() > 1);
  const support::Lines whole = journal.lines;

  for (std::size_t call = 0; call < whole.size(); ++call) {
    CAPTURE(fits, whole[call]);
    journal = {.lines = {}, .after_each = [call] {
                 if (journal.lines.size() == call + 1) throw std::domain_error{std::to_string(call)};
               }};
    CHECK_THROWS_MATCHES(act(), std::domain_error, Catch::Matchers::Message(std::to_string(call)));
    CHECK(std::ranges::count(journal.lines, "A.teardown") == 1);
    CHECK((model.is_training() && torch::GradMode::is_enabled() && !at::autocast::is_autocast_enabled(at::kCPU)));
    REQUIRE(support::threads_fall_to(*thread_counts.begin()));
    journal = {};
    CHECK(trainer.fit(model, data, data).global_step == 1);
  }
}

}  // namespace

}  // namespace policy_exceptions_test
