#include "support/pch.hpp"

#include <fulmen/fulmen.hpp>

#include "support/journal.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"

namespace hook_order_test {

// The expected sequences were observed in Lightning 2.6.6.

namespace {

using namespace fulmen;
using support::Batch;
using support::journal;
using support::Lines;
using support::Observer;

// clang-format off
struct Callback : Observer<'C'> {
  void on_sanity_check_start() { note("on_sanity_check_start"); }
  void on_sanity_check_end() { note("on_sanity_check_end"); }
  void on_exception() { note("on_exception"); }
  void on_save_checkpoint() { note("on_save_checkpoint"); }
  void on_load_checkpoint() { note("on_load_checkpoint"); }
  State state_dict() { note("state_dict"); return 1; }
  void load_state_dict(const State&) { note("load_state_dict"); }
};

struct Model : support::Line, Observer<'M'> {
  void prepare_data() { note("prepare_data"); }
  auto train_dataloader() { note("train_dataloader"); return support::batches(2); }
  auto val_dataloader() { note("val_dataloader"); return support::batches(1); }
  auto test_dataloader() { note("test_dataloader"); return support::batches(1); }
  auto predict_dataloader() { note("predict_dataloader"); return support::batches(1); }
  void on_before_batch_transfer(Batch&) { note("on_before_batch_transfer"); }
  Batch transfer_batch_to_device(Batch batch, torch::Device) { note("transfer_batch_to_device"); return batch; }
  void on_after_batch_transfer(Batch&) { note("on_after_batch_transfer"); }
  auto training_step(const Batch& batch) { note("training_step"); return loss(batch); }
  void validation_step(const Batch&) { note("validation_step"); }
  void test_step(const Batch&) { note("test_step"); }
  int predict_step(const Batch&) { note("predict_step"); return 1; }
  void optimizer_zero_grad(auto& optimizer) { note("optimizer_zero_grad"); optimizer.zero_grad(); }
  void backward(const torch::Tensor& value) { note("backward"); value.backward(); }
  void configure_gradient_clipping(auto&, const Clipping&) { note("configure_gradient_clipping"); }
  void optimizer_step(auto& optimizer, auto& closure) {
    note("optimizer_step");
    closure();
    note("update");
    optimizer.step();
  }
  void on_save_checkpoint(State&) { note("on_save_checkpoint"); }
  void on_load_checkpoint(const State&) { note("on_load_checkpoint"); }
  auto configure_optimizers() {
    note("configure_optimizers");
    const auto schedule = [](std::int64_t step) { if (step > 0) note("schedule"); return 1.0; };
    return optim::Scheduled{optim::SGD{parameters(), {.lr = 0.1}}, schedule};
  }
};
// clang-format on

struct Monitor {
  static constexpr auto order = CallbackOrder::monitor;
  void on_train_epoch_end() { journal.note("monitor"); }
};

struct Saver {
  static constexpr auto order = CallbackOrder::checkpoint;
  std::filesystem::path path;
  void on_train_epoch_end(auto& run) { run.save_checkpoint(path); }
};

/// Spells out a sequence in which a bare name stands for the callback's hook and then the module's.
Lines expand(const std::string& text) {
  Lines lines;
  std::istringstream words{text};
  for (std::string word; words >> word;) {
    if (word[1] == '.' || word == "monitor") {
      lines.push_back(word);
    } else {
      lines.insert(lines.end(), {"C." + word, "M." + word});
    }
  }
  return lines;
}

const std::string opening = " M.prepare_data setup ";
const std::string load = " M.on_load_checkpoint C.on_load_checkpoint C.state_dict C.load_state_dict ";
const std::string move = " M.on_before_batch_transfer M.transfer_batch_to_device M.on_after_batch_transfer ";
const std::string back = " on_before_backward M.backward on_after_backward ";

std::string evaluation(const std::string& x) {
  return fmt::format(
      " on_{0}_start on_{0}_epoch_start {1} on_{0}_batch_start M.{0}_step on_{0}_batch_end on_{0}_epoch_end "
      "on_{0}_end ",
      x, move);
}

const std::string fitting =
    " M.configure_optimizers on_fit_start C.on_sanity_check_start M.val_dataloader" + evaluation("validation") +
    "C.on_sanity_check_end M.train_dataloader on_train_start on_train_epoch_start" +
    (move + "on_train_batch_start M.training_step on_before_zero_grad M.optimizer_zero_grad" + back +
     "on_train_batch_end") +
    (move + "on_train_batch_start M.optimizer_step M.training_step" + back +
     "on_before_optimizer_step M.configure_gradient_clipping M.update M.schedule on_train_batch_end") +
    evaluation("validation") +
    "on_train_epoch_end monitor C.state_dict on_save_checkpoint C.state_dict on_train_end C.state_dict on_fit_end "
    "teardown";

auto make_trainer(const support::TempDir& folder, int epochs = 1) {
  journal = {};
  return Trainer<>{{.accumulate_grad_batches = 2, .max_epochs = epochs}}.with(Saver{folder / "a.ckpt"}, Monitor{},
                                                                              Callback{});
}

TEST_CASE("fit and a resumed fit call the hooks in Lightning's order", "[loops]") {
  const support::TempDir folder;
  Model model;
  make_trainer(folder).fit(model);
  CHECK(journal.lines == expand(opening + fitting));

  CHECK(make_trainer(folder, 2).fit(model, {.ckpt_path = folder / "a.ckpt"}).current_epoch == 2);
  auto expected = expand(opening + load + fitting);
  for (auto* lines : {&expected, &journal.lines}) std::erase(*lines, "C.state_dict");  // also asked around the start
  CHECK(journal.lines == expected);
}

TEST_CASE("validate, test and predict call the hooks in Lightning's order", "[loops]") {
  const support::TempDir folder;
  Model model;
  make_trainer(folder).validate(model);
  CHECK(journal.lines == expand(opening + "M.val_dataloader" + evaluation("validation") + "teardown"));
  make_trainer(folder).test(model);
  CHECK(journal.lines == expand(opening + "M.test_dataloader" + evaluation("test") + "teardown"));
  CHECK(make_trainer(folder).predict(model) == std::vector{1});
  CHECK(journal.lines == expand(opening + "M.predict_dataloader" + evaluation("predict") + "teardown"));
}

struct Data : DataModule {
  support::Batches kept = support::batches(3);
  void prepare_data() { journal.note("D.prepare_data"); }
  void setup(Stage stage) { journal.note(fmt::format("D.setup({},{})", stage, context().entry_point())); }
  void teardown() { journal.note("D.teardown"); }
  const support::Batches& train_dataloader() { return kept; }
  auto test_dataloader() { return support::batches(2); }
  void on_after_batch_transfer(Batch&) { journal.note("D.on_after_batch_transfer"); }
};

TEST_CASE("a data module comes first, and its loaders and transfer hooks replace the module's", "[loops]") {
  const support::TempDir folder;
  Model model;
  Data data;
  CHECK(make_trainer(folder).fit(model, data).global_step == 2);
  CHECK(Lines(journal.lines.begin(), journal.lines.begin() + 5) ==
        expand("D.prepare_data M.prepare_data D.setup(fit,fit) setup"));
  CHECK(Lines(journal.lines.end() - 3, journal.lines.end()) == expand("D.teardown teardown"));
  CHECK(std::ranges::count(journal.lines, "M.training_step") == 3);
  CHECK(std::ranges::count(journal.lines, "M.val_dataloader") == 1);
  CHECK(std::ranges::count(journal.lines, "M.on_after_batch_transfer") == 0);
  CHECK(std::ranges::count(journal.lines, "D.on_after_batch_transfer") == 5);

  make_trainer(folder).test(model, data);
  CHECK(std::ranges::count(journal.lines, "M.test_step") == 2);
}

}  // namespace

}  // namespace hook_order_test
