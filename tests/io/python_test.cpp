#include "support/pch.hpp"

#include <limits>

#include <fulmen/optim/optimizers.hpp>
#include <fulmen/protocol/load_module.hpp>
#include <fulmen/script_module.hpp>
#include <fulmen/trainer.hpp>
#include <fulmen/weights.hpp>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace python_test {

namespace {

namespace fs = std::filesystem;
using support::identical;
using support::run_program;
using support::write_bytes;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;
using fulmen::read_weights;
using fulmen::State;
using fulmen::Weights;

bool run_python(const std::string& command, const fs::path& folder) {
  return run_program({FULMEN_PYTHON, FULMEN_SOURCE_DIR "/tests/io/python_side.py", command, folder.string()});
}

/// The files that Python wrote. It starts once for all tests.
const support::TempDir& exported() {
  static const support::TempDir dir;
  static const bool succeeded = run_python("export", dir.path());
  REQUIRE(succeeded);
  return dir;
}

// [hyperparameters]
struct Net : fulmen::Module {
  torch::nn::Conv2d conv = nullptr;
  torch::nn::BatchNorm2d norm = nullptr;
  torch::nn::Linear head = nullptr;

  explicit Net(const fulmen::State& hparams) {
    const auto channels = hparams.at("channels").as<int>();
    save_hyperparameters({{"channels", channels}});
    conv = register_module("conv", torch::nn::Conv2d(1, channels, 3));
    norm = register_module("norm", torch::nn::BatchNorm2d(channels));
    head = register_module("head", torch::nn::Linear(channels * 4, 2));
  }

  torch::Tensor forward(const torch::Tensor& x) { return head(norm(conv(x)).relu().flatten(1)); }
  torch::Tensor training_step(const torch::Tensor& batch) { return forward(batch).square().mean(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1, .momentum = 0.9}}; }
};
// [/hyperparameters]

torch::Tensor inputs() { return torch::arange(80.0).sin().reshape({5, 1, 4, 4}); }

torch::Tensor evaluate(Net& model) {
  model.eval();
  return model.forward(inputs());
}

double distance(const torch::Tensor& a, const torch::Tensor& b) { return (a - b).abs().max().item<double>(); }

/// As `assorted_tensors` in python_side.py.
Weights assorted_tensors() {
  const auto base = torch::arange(24.0).reshape({2, 3, 4});
  return {{"float32", base[0]},
          {"float64", base[0].to(at::kDouble)},
          {"float16", base[0].to(at::kHalf)},
          {"bfloat16", base[0].to(at::kBFloat16)},
          {"int64", base[0].to(at::kLong)},
          {"int32", base[0].to(at::kInt)},
          {"int16", base[0].to(at::kShort)},
          {"int8", base[0].to(at::kChar)},
          {"uint8", base[0].to(at::kByte)},
          {"bool", base[0].to(at::kBool)},
          {"complex64", base[0].to(at::kComplexFloat)},
          {"complex128", base[0].to(at::kComplexDouble)},
          {"uint16", base[0].to(at::kUInt16)},
          {"uint32", base[0].to(at::kUInt32)},
          {"uint64", base[0].to(at::kUInt64)},
          {"float8_e4m3fn", base[0].to(at::kFloat8_e4m3fn)},
          {"float8_e5m2", base[0].to(at::kFloat8_e5m2)},
          {"transposed", base.permute({2, 0, 1})},
          {"strided", base.slice(1, 1).slice(2, 0, 4, 2)},
          {"scalar", base[1][2][3]},
          {"empty", torch::empty({0, 3})},
          {"tied_a", base},
          {"tied_b", base}};
}

TEST_CASE("Tensors of every dtype and layout arrive from Python", "[checkpoint]") {
  const std::string name = GENERATE("tensors.pt", "tensors_protocol5.pt", "tensors_unsummed.pt", "tensors.bin");
  const bool is_safetensors = name == "tensors.bin";
  Weights expected = assorted_tensors();
  if (is_safetensors) expected.erase("complex128");
  const Weights weights = read_weights(exported() / name);
  REQUIRE(weights.size() == expected.size());
  for (const auto& entry : expected) {
    CAPTURE(name, entry.key());
    CHECK(identical(weights[entry.key()], entry.value()));
  }
  CHECK(weights["tied_a"].is_alias_of(weights["tied_b"]) == !is_safetensors);
}

TEST_CASE("The format from before PyTorch 1.6 is read, and nothing in it runs", "[checkpoint]") {
  const Weights weights = read_weights(exported() / GENERATE("old2.pt", "old4.pt"));
  const Weights expected = assorted_tensors();
  CHECK(weights.size() == expected.size() - 5);  // it has no uint16, uint32, uint64 or float8
  for (const auto& entry : weights) CHECK(identical(entry.value(), expected[entry.key()]));
  CHECK(weights["tied_a"].is_alias_of(weights["tied_b"]));
  CHECK(read_weights(exported() / "old_trap.pt")["a"].equal(torch::ones(2)));
  CHECK_FALSE(fs::exists(exported() / "executed"));
}

TEST_CASE("The one dictionary of tensors in a file is found, and several are listed", "[checkpoint]") {
  const State expected = fulmen::detail::to_state(read_weights(exported() / "linear.pt"));
  for (const char* name : {"net_and_loss.pt", "params_ema.pt"}) {
    CHECK(identical(fulmen::detail::to_state(read_weights(exported() / name)), expected));
  }
  const fs::path path = exported() / "several.pt";
  CHECK_THROWS_WITH(read_weights(path), ContainsSubstring("several dictionaries of tensors: 'nets/0', 'nets/1'"));
  CHECK_THROWS_WITH(read_weights(path, {.key = "net"}), ContainsSubstring("at 'net', but at 'nets/0', 'nets/1'"));
  // [key]
  const Weights second = fulmen::read_weights(path, {.key = "nets/1"});
  // [/key]
  CHECK(identical(fulmen::detail::to_state(second), expected));
}

TEST_CASE("An unusual tensor is read or named, and a file of another kind is told for what it is", "[checkpoint]") {
  for (const auto& [name, count] : {std::pair{"small_floats.pt", 3U}, std::pair{"small_floats.safetensors", 1U}}) {
    const Weights weights = read_weights(exported() / name);
    CHECK(weights.size() == count);
    for (const auto& entry : weights) CHECK(entry->to(at::kFloat).equal(torch::tensor({1.0, 2.0})));
  }
  write_bytes(exported() / "pointer.pt", "version https://git-lfs.github.com/spec/v1\n");
  for (const auto& [name, said] :
       std::map<std::string, std::string>{{"csr.pt", "'graph' is sparse in a compressed layout"},
                                          {"arrays.npz", "NumPy .npz archive"},
                                          {"compressed.npz", "NumPy .npz archive"},
                                          {"program.pt2", "torch.export"},
                                          {"early_script.pt", "TorchScript model from before"},
                                          {"pointer.pt", "git lfs pull"}}) {
    CHECK_THROWS_WITH(read_weights(exported() / name), ContainsSubstring(said));
  }
}

TEST_CASE("A model from Python gives the same outputs", "[checkpoint]") {
  const fs::path path = exported() / GENERATE("net.pt", "net_parameters.pt", "net.safetensors", "lightning.ckpt");
  Net model{{{"channels", 3}}};
  // [from-python]
  fulmen::load_state_dict(model, fulmen::read_weights(path));
  // [/from-python]
  CHECK(distance(evaluate(model), read_weights(exported() / "output.pt")["output"]) < 1e-6);
  CHECK(model.norm->num_batches_tracked.item<int>() == 2);
}

TEST_CASE("A Lightning checkpoint loads without running what it holds", "[checkpoint]") {
  const fs::path path = exported() / "lightning.ckpt";
  // [load-from-checkpoint]
  auto model = fulmen::load_from_checkpoint<Net>(path);
  // [/load-from-checkpoint]
  CHECK(distance(evaluate(model), read_weights(exported() / "output.pt")["output"]) < 1e-6);

  const State checkpoint = fulmen::read_checkpoint(path);
  const State& hparams = checkpoint.at("hyper_parameters");
  for (const char* unknown : {"args", "array", "big", "trap"}) CHECK(hparams.at(unknown).is_none());
  CHECK_FALSE(fs::exists(exported() / "executed"));
  CHECK(hparams.at("negative").as<int>() == -70000);
  CHECK(checkpoint.at("global_step").as<int>() == 2);
  const State& optimizer = checkpoint.at("optimizer_states").list().at(0);
  CHECK(optimizer.at("param_groups").list().at(0).at("lr").as<double>() == 0.1);
  CHECK(optimizer.at("state").at("0").at("momentum_buffer").as<at::Tensor>().sizes() == model.conv->weight.sizes());
}

TEST_CASE("Files from Python that hold no weights say what to do", "[checkpoint]") {
  CHECK_THROWS_WITH(read_weights(exported() / "whole_model.pt"), ContainsSubstring("save model.state_dict()"));
  CHECK_THROWS_WITH(read_weights(exported() / "backbone.pt"), ContainsSubstring("fulmen::ScriptModule"));
  CHECK_THROWS_AS(fulmen::ScriptModule{exported() / "net.pt"}, fulmen::IoError);
  CHECK_THROWS_WITH(fulmen::load_from_checkpoint<Net>(exported() / "net.pt"),
                    ContainsSubstring("net.pt: it has no hyper_parameters"));
}

TEST_CASE("PyTorch, Lightning and safetensors open what was trained here", "[checkpoint]") {
  const support::TempDir& dir = exported();
  auto model = fulmen::load_from_checkpoint<Net>(dir / "lightning.ckpt");
  fulmen::Trainer<> trainer;
  auto run = trainer.start(model);
  run.step(inputs());
  run.save_checkpoint(dir / "fulmen.ckpt");
  run.finish();
  fulmen::save_weights(model, dir / "net_back.pt");
  fulmen::save_weights(model, dir / "net_back.safetensors");
  fulmen::save_weights(Weights{{"output", evaluate(model)}}, dir / "output_back.pt");

  Weights tensors = assorted_tensors();
  fulmen::save_weights(tensors, dir / "tensors_back.pt");
  CHECK_THROWS_WITH(fulmen::save_weights(tensors, dir / "a.safetensors"), ContainsSubstring("hold 'complex128'"));
  tensors.erase("complex128");
  fulmen::save_weights(tensors, dir / "tensors_back.safetensors");

  using Integers = std::numeric_limits<std::int64_t>;
  const State::List list{State{},         true,       Integers::min(),
                         Integers::max(), 0.1,        -std::numeric_limits<double>::infinity(),
                         "é€😀",          "\xff\0a"s, State{{"a", State::List{}}}};
  fulmen::write_checkpoint(dir / "values.ckpt", {{"list", list}, {"sparse", torch::tensor({0, 0, 3}).to_sparse()}});
  const torch::Tensor weight = torch::zeros({2}, torch::requires_grad());
  fulmen::optim::Adam adam{std::vector{weight}};
  weight.mutable_grad() = torch::tensor({1.0, 2.0});
  adam.step();
  fulmen::write_checkpoint(dir / "adam.ckpt", {{"optimizer_states", State::List(1, adam.state_dict())}});
  CHECK(run_python("verify", dir.path()));
}

// [script-module]
struct FineTuned : fulmen::Module {
  std::shared_ptr<fulmen::ScriptModule> backbone;
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));

  explicit FineTuned(const std::filesystem::path& exported)
      : backbone{register_module("backbone", std::make_shared<fulmen::ScriptModule>(exported))} {}

  torch::Tensor forward(const torch::Tensor& x) { return head(backbone->forward(x)); }
  torch::Tensor training_step(const torch::Tensor& x) { return (forward(x) - 1).square().mean(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.01}}; }
};
// [/script-module]

TEST_CASE("A TorchScript model trains under a native head", "[checkpoint]") {
  const support::TempDir dir;
  const fs::path path = exported() / "backbone.pt";
  const auto x = torch::randn({16, 4});
  FineTuned model{path};
  fulmen::Trainer<> trainer;
  auto run = trainer.start(model);
  for (int step = 0; step < 10; ++step) run.step(x);
  run.save_checkpoint(dir / "a.ckpt");
  run.finish();

  const Weights saved = read_weights(dir / "a.ckpt");
  const Weights initial = fulmen::state_dict(FineTuned{path});
  for (const char* name : {"backbone.block.0.weight", "backbone.block.1.0.bias", "backbone.block.1.0.running_var"}) {
    CHECK(distance(saved[name], initial[name]) > 1e-4);
  }
  CHECK(saved["backbone.calls"].item<int>() == 10);  // a buffer that the script replaces in each call
  CHECK(saved["backbone.block.1.0.num_batches_tracked"].item<int>() == 10);

  CHECK_FALSE(model.forward(x).equal(model.forward(x)));  // the nested dropout is on
  fulmen::load_state_dict(model, saved);
  auto reloaded = fulmen::load_from_checkpoint<FineTuned>(dir / "a.ckpt", path);
  model.eval();
  reloaded.eval();
  CHECK(identical(model.forward(x), reloaded.forward(x)));
}

struct Resumed : fulmen::Module {
  std::string schedule;

  torch::nn::Linear second = register_module("second", torch::nn::Linear(4, 4));
  torch::nn::Linear first = register_module("first", torch::nn::Linear(4, 4));

  torch::Tensor training_step(const torch::Tensor& batch) {
    log("level", 1.0, {.on_epoch = true, .on_step = false});
    return (second(first(batch).tanh()) - batch).square().mean();
  }
  auto configure_optimizers() {
    using namespace fulmen::optim;
    using Entry = Scheduled<AnyOptimizer, AnySchedule>;
    if (schedule == "plateau") {
      return Entry{SGD{parameters(), {.lr = 0.1, .momentum = 0.9}},
                   ReduceLROnPlateau{{.patience = 0}},
                   {.monitor = "level", .strict = false}};
    }
    return Entry{AdamW{parameters(), {.lr = 0.05}},
                 schedule == "cycle" ? AnySchedule{OneCycleLR{{.max_lr = 0.1, .total_steps = 12}}}
                                     : AnySchedule{CosineAnnealingLR{{.t_max = 12}}},
                 {.interval = fulmen::Interval::step}};
  }
};

TEST_CASE("A run of Lightning goes on as it did there", "[checkpoint]") {
  const auto check = [](const std::string& schedule, const char* name) {
    CAPTURE(schedule, name);
    const fs::path folder = exported() / schedule;
    Resumed model;
    model.schedule = schedule;
    const support::Warnings warnings;
    const auto data = inputs().reshape({5, 4, 4}).narrow(0, 0, 3).unbind();
    const fulmen::FitResult result =
        fulmen::Trainer<>{{.max_epochs = 4}}.fit(model, data, {.ckpt_path = folder / name});
    CHECK(result.global_step == 12);
    CHECK(result.current_epoch == 4);
    CHECK(support::Warnings::messages().empty());
    Resumed expected;
    fulmen::load_weights(expected, folder / "ended.ckpt");
    for (const auto& weight : fulmen::state_dict(model))
      CHECK(distance(fulmen::state_dict(expected)[weight.key()], *weight) < 1e-6);
  };
  for (const char* name : {"step=4.ckpt", "step=6.ckpt", "epoch=1.ckpt", "ended.ckpt"}) check("cosine", name);
  check("cycle", "step=4.ckpt");  // one of its layers is wrapped by torch.compile
  for (const char* name : {"step=4.ckpt", "step=7.ckpt"}) check("plateau", name);
}

struct Rivals : fulmen::Module {
  static constexpr bool automatic_optimization = false;
  torch::Tensor often = register_parameter("often", torch::zeros({}));
  torch::Tensor seldom = register_parameter("seldom", torch::zeros({}));

  void training_step(int /*batch*/, auto& optimizers, std::int64_t batch_idx) const {
    for (int index = 0; index < (batch_idx % 5 == 4 ? 2 : 1); ++index) {
      optimizers.zero_grad(index);
      optimizers.backward((index == 0 ? often : seldom) * 1);
      optimizers.step(index);
    }
  }
  auto configure_optimizers() {
    return std::tuple{fulmen::optim::SGD{std::vector{often}, {.lr = 1}},
                      fulmen::optim::SGD{std::vector{seldom}, {.lr = 1}}};
  }
};

TEST_CASE("Lightning's run with two optimizers is carried on in its folder, and its files stay", "[checkpoint]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  fs::copy(exported() / "rivals", dir.path());
  const std::string theirs = support::read_bytes(dir / "last.ckpt");
  for (const int steps : {21, 22, 30}) {  // Lightning has counted 24 for its 20 batches
    Rivals model;
    const auto from = steps == 21 ? dir / "last.ckpt" : fulmen::latest_checkpoint(dir.path()).value();
    CHECK((from.filename() == "last.ckpt") == (steps == 21));
    fulmen::Trainer<>{{.max_steps = steps}}
        .with(fulmen::ModelCheckpoint{{.dirpath = dir.path(), .save_last = true, .save_top_k = 0}})
        .fit(model, std::vector<int>(10), {.ckpt_path = from});
    CHECK(model.often.item<int>() == -steps);
    CHECK(model.seldom.item<int>() == -(steps / 5));
    CHECK(fulmen::latest_checkpoint(dir.path()) == dir / "last-v1.ckpt");
  }
  CHECK(support::read_bytes(dir / "last.ckpt") == theirs);
}

}  // namespace

}  // namespace python_test
