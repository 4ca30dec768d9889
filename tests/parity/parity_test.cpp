#include "support/pch.hpp"
// The precompiled header comes first.

#include <set>

#include <fulmen/policies/distributed/ddp.hpp>

#include "compare.hpp"
#include "replay.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace parity_test {

namespace {

using namespace parity;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

Case reference_case(const std::string& name) {
  const auto cases = read_cases(reference_file);
  const auto found = std::ranges::find(cases, name, &Case::name);
  REQUIRE(found != cases.end());
  return *found;
}

Json replay_without_quirks(const Case& recorded) {
  Scenario scenario{recorded};
  scenario.trainer.lightning_compatible = false;
  return replay(scenario);
}

Case with_options(const char* options) {
  Case changed = reference_case("sgd");
  changed.options.update(Json::parse(options));
  return changed;
}

struct WithBareLbfgs : Network {
  using Network::Network;
  auto configure_optimizers() { return optim::LBFGS{parameters(), {.history_size = 5, .lr = 0.3, .max_iter = 3}}; }
};

}  // namespace

TEST_CASE("one process gets Lightning's numbers", "[parity]") {
  const support::Warnings quiet;
  const auto cases = chosen_cases();
  CHECK_FALSE(cases.empty());
  for (const Case& recorded : cases) {
    if (recorded.world_size() != 1) continue;
    INFO("case " << recorded.name << ": " << recorded.options.dump());
    std::vector<std::string> found;
    CHECK_NOTHROW(found = differences(recorded, replay(Scenario{recorded})));
    for (const std::string& difference : found) FAIL_CHECK(difference);
  }
}

TEST_CASE("a line search is recorded in float64, where no processor's rounding changes its path", "[parity]") {
  for (const Case& recorded : chosen_cases()) {
    const bool searches = recorded.options.contains(Json::json_pointer{"/optimizer/line_search_fn"});
    INFO("case " << recorded.name);
    CHECK((!searches || recorded.expected.at("output_dtype") == "float64"));
  }
}

TEST_CASE("several processes get Lightning's numbers", "[parity]") {
  const auto cases = chosen_cases();
  if (!support::is_rank()) {
    std::set<std::int64_t> world_sizes;
    for (const Case& recorded : cases) world_sizes.insert(recorded.world_size());
    world_sizes.erase(1);
    if (world_sizes.empty()) SKIP("None of the chosen cases needs several processes.");
    for (const std::int64_t ranks : world_sizes) support::Job{}.pass(static_cast<int>(ranks));
    return;
  }
  const support::Warnings quiet;
  const fulmen::Ddp<> ddp;
  for (const Case& recorded : cases) {
    if (recorded.world_size() != ddp.world_size()) continue;
    INFO("case " << recorded.name << ": " << recorded.options.dump());
    const auto found = differences(recorded, replay(Scenario{recorded}, ddp));
    CAPTURE(found);
    CHECK(found.empty());
  }
}

TEST_CASE("LBFGS gets Lightning's numbers also without the runner's box around it", "[parity]") {
  const Case recorded = reference_case("lbfgs");
  const Scenario scenario{recorded};
  WithBareLbfgs model{scenario};
  const auto fit = [&](const fulmen::TrainerOptions& options) {
    auto trainer = fulmen::Trainer<>{options}.with(Recorder{});
    const auto result = trainer.fit(model, loader(scenario, "train", 28), loader(scenario, "val", 10));
    return fulmen::callback<Recorder>(trainer).outcome(model, result);
  };
  CHECK(differences(recorded, fit(scenario.trainer)).empty());
  CHECK_THROWS_WITH(fit({.accumulate_grad_batches = 2}), ContainsSubstring("cannot be used with LBFGS"));
  CHECK(fit({.accumulate_grad_batches = 2, .lightning_compatible = true, .max_epochs = 1}).at("global_step") == 1);
}

TEST_CASE("by default only the cases with a quirk depart from Lightning", "[parity]") {
  const support::Warnings quiet;
  std::vector<std::string> departing;
  for (const Case& recorded : read_cases(reference_file)) {
    if (recorded.world_size() != 1) continue;
    if (!differences(recorded, replay_without_quirks(recorded)).empty()) departing.push_back(recorded.name);
  }
  CHECK(departing == std::vector<std::string>{"accumulate_ragged", "accumulation_schedule", "lbfgs", "skip_batch"});
}

TEST_CASE("by default a scaler keeps a window whose last batch has no loss", "[parity]") {
  Case recorded = with_options(R"({"accumulate_grad_batches": 7, "skip_batches": [6]})");
  recorded.expected = {
      {"parameters", replay_without_quirks(with_options(R"({"train_size": 24, "batch_size": 24})")).at("parameters")}};
  recorded.options["grad_scaler"] = {{"init_scale", 1024}};
  recorded.tolerance = 1e-3;
  CHECK(differences(recorded, replay_without_quirks(recorded)).empty());
  CHECK_FALSE(differences(recorded, replay(Scenario{recorded})).empty());
}

TEST_CASE("by default early stopping checks each validation of an interval of 1", "[parity]") {
  const Case recorded = with_options(R"({"val_check_interval": 1, "early_stopping": {"patience": 1, "min_delta": 9}})");
  CHECK(replay_without_quirks(recorded).at("global_step") == 2);
  CHECK(replay(Scenario{recorded}).at("global_step") == 14);
}

TEST_CASE("the comparison notices a change in every expected key", "[parity]") {
  const Case recorded = reference_case("fp16_mixed_scaler");
  const Json outcome = replay(Scenario{recorded});
  REQUIRE(differences(recorded, outcome).empty());
  const auto notices = [&](const std::string& key, const std::string& rest, const auto& change) {
    CAPTURE(key, rest);
    Case changed = recorded;
    change(changed.expected.at(Json::json_pointer{"/" + key + rest}));
    const auto found = differences(changed, outcome);
    REQUIRE(found.size() == 1);
    CHECK_THAT(found.front(), StartsWith(key));
  };
  const auto add = [](double amount) { return [=](Json& value) { value = value.get<double>() + amount; }; };
  notices("global_step", "", add(1));
  notices("current_epoch", "", add(1));
  notices("validations", "/2/1", add(1));
  notices("loss_scales", "/20", add(1e-6));
  notices("lrs", "/20", add(2e-9));
  notices("final_lr", "", add(2e-9));
  notices("val_losses", "/1", add(2.1 * recorded.tolerance));
  notices("callback_metrics", "/train_loss_step", add(2.1 * recorded.tolerance));
  notices("parameters", "/57", add(2.1 * recorded.tolerance));
  notices("output_dtype", "", [](Json& value) { value = "bfloat16"; });
  notices("lrs", "", [](Json& value) { value.erase(0); });
  notices("callback_metrics", "", [](Json& value) { value.erase("val_loss"); });

  Json diverged = outcome;
  diverged["parameters"][0] = std::nan("");
  CHECK(differences(recorded, diverged).size() == 1);
}

TEST_CASE("the runner refuses what it does not understand", "[parity]") {
  const auto [options, culprit] = GENERATE(table<std::string, std::string>({
      {R"({"overfit_batches": 1})", "overfit_batches"},
      {R"({"max_epochs": 2.5})", "2.5"},
      {R"({"precision": "fp8"})", "fp8"},
      {R"({"scheduler_interval": "batch"})", "batch"},
      {R"({"optimizer": {"type": "Lion"}})", "Lion"},
      {R"({"optimizer": {"type": "SGD", "betas": [0.5, 0.5]}})", "betas"},
      {R"({"optimizer": {"type": "RMSprop", "maximize": true}})", "maximize"},
      {R"({"scheduler": {"type": "CyclicLR"}})", "CyclicLR"},
      {R"({"scheduler": {"type": "StepLR", "step_size": 1, "T_max": 2}})", "T_max"},
      {R"({"scheduler": {"type": "ReduceLROnPlateau", "gamma": 0.5}})", "gamma"},
      {R"({"early_stopping": {"patience": "long"}})", "patience"},
      {R"({"grad_scaler": {"scale": 2}})", "scale"},
  }));
  CHECK_THROWS_WITH(replay(Scenario{with_options(options.c_str())}), ContainsSubstring(culprit));
}

TEST_CASE("the runner refuses an unknown expectation, and none at all", "[parity]") {
  Case recorded = reference_case("sgd");
  const Json outcome = recorded.expected;
  recorded.expected["accuracy"] = 1;
  CHECK_THROWS_WITH(differences(recorded, outcome), ContainsSubstring("accuracy"));
  recorded.expected.clear();
  CHECK_THROWS_AS(differences(recorded, outcome), BadCase);
}

TEST_CASE("a file of cases may come from Windows", "[parity]") {
  const support::TempDir folder;
  CHECK_THROWS_WITH(read_cases(folder / "cases.json"), ContainsSubstring("cases.json cannot be read"));
  {
    std::ifstream original{reference_file};
    std::ofstream copy{folder / "cases.json", std::ios::binary};
    copy << "\xEF\xBB\xBF";
    for (std::string line; std::getline(original, line);) copy << line << "\r\n";
  }
  CHECK(read_cases(folder / "cases.json").back().expected == read_cases(reference_file).back().expected);
}

}  // namespace parity_test
