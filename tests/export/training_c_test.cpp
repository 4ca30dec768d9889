#include "support/pch.hpp"

#include <fulmen/export_c.hpp>
#include <fulmen/weights.hpp>

#include "export/cases.hpp"
#include "export/machines.hpp"

namespace training_c_test {

namespace {

using namespace export_tests;
using Catch::Matchers::ContainsSubstring;
using Batch = std::tuple<Tensor, Tensor>;
namespace optim = fulmen::optim;

/// It has running statistics, a frozen weight, tied weights, and a weight that the loss ignores.
struct Classifier : fulmen::Module {
  nn::Conv1d stem = register_module("stem", nn::Conv1d(nn::Conv1dOptions{2, 3, 3}.bias(false)));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(3));
  nn::Linear hidden = register_module("0 */ #error ?\?/\n$", nn::Linear(12, 18));
  nn::Linear head = register_module("head", nn::Linear(18, 4));
  nn::Linear same = register_module("same", head);
  Tensor scale = register_parameter("float", torch::rand({18}) + 0.5, /*requires_grad=*/false);
  Tensor unused = register_parameter("unused", torch::ones({2}));
  std::function<Tensor(Tensor, std::int64_t)> twist = [](const Tensor& x, std::int64_t) { return x; };

  explicit Classifier(torch::Dtype type = torch::kFloat) { to(type); }

  Tensor forward(const Tensor& x, std::int64_t batch_idx = 0) {
    const Tensor features = twist(hidden(norm(stem(x)).tanh().flatten(1)), batch_idx);
    return head(torch::elu(features) * scale) + same(features.sin());
  }
  Tensor training_step(const Batch& batch, std::int64_t batch_idx) {
    Tensor loss = nn::functional::cross_entropy(forward(get<0>(batch), batch_idx), get<1>(batch));
    log("loss", loss);
    return loss;
  }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 0.01}}; }
};

struct Data {
  Tensor inputs, labels;

  explicit Data(torch::Dtype type = torch::kFloat) {
    torch::manual_seed(0);
    inputs = torch::randn({100, 9, 2, 6}, type);
    labels = inputs.flatten(2).narrow(2, 0, 4).argmax(2);
  }
  Batch operator[](std::int64_t step) const { return {inputs[step], labels[step]}; }
};

/// A learner in C, which takes a step for each batch of the data.
struct Learner : Driver {
  Tensor losses;
  Tensor counts = torch::zeros({2}, torch::kLong);

  /// `each_step` comes before step `i`.
  void train(const Data& data, const std::string& each_step = "") {
    losses = torch::zeros({100}, data.inputs.options());
    include("learner");
    run(fmt::format(R"(static learner_state learner; static unsigned char bytes[learner_file_size];
      memset(&learner, 0x7f, sizeof learner);
      learner_init(&learner);
      for (int i = 0; i < 100; ++i) {{
        {0}
        {1}[i] = learner_step(&learner, {2} + i * learner_input_0_size, {3} + i * learner_input_1_size);
      }}
      {4}[0] = learner.updates, {4}[1] = learner.dropped;
      learner_save(&learner, bytes);
      FILE* file = fopen("learned.safetensors", "wb");
      fwrite(bytes, sizeof bytes, 1, file), fclose(file);)",
                    each_step, array(losses), array(data.inputs.clone()), array(data.labels.clone()), array(counts)));
  }

  void require_weights_of(const Classifier& model, double tolerance) const {
    Classifier loaded{model.scale.scalar_type()};
    fulmen::load_weights(loaded, folder / "learned.safetensors");
    const fulmen::Weights own = fulmen::state_dict(loaded);
    for (const auto& weight : fulmen::state_dict(model)) {
      CAPTURE(weight.key());
      CHECK(error_of(own[weight.key()], weight->to(torch::kDouble)) <= tolerance);
      CHECK(own[weight.key()].isfinite().all().item<bool>());
    }
  }
};

Tensor step(Classifier& model, auto& optimizer, const Batch& batch) {
  optimizer.zero_grad();
  const Tensor loss = model.training_step(batch, 0);
  loss.backward();
  optimizer.step();
  return loss.detach();
}

TEST_CASE("A hundred steps in C agree with a fit, and the policy runs on their weights", "[export]") {
  const Data data;
  const Data given = [] {
    Data own;
    own.inputs[40][3][1][2] = NAN;
    return own;
  }();
  Classifier model;
  Learner learner;
  const fulmen::ExportedLearner exported = fulmen::export_training_c(learner.folder / "learner", model, data[0]);
  CHECK(model.norm->num_batches_tracked.item<std::int64_t>() == 0);
  const std::string first = contents_of(learner.folder / "learner.c");
  fulmen::export_training_c(learner.folder / "learner", model, data[7]);
  CHECK(contents_of(learner.folder / "learner.c") == first);
  model.eval();
  const auto policy = [&](T x) { return model.forward(x); };
  const Tensor observation = data.inputs[0].narrow(0, 0, 1).clone();
  fulmen::export_c(learner.folder / "policy", {.learner = exported}, policy, observation);
  model.train();

  const Tensor scores = torch::zeros({1, 4});
  learner.train(given);
  learner.include("policy");
  learner.run(fmt::format("static policy_work work; policy_run(&work, &learner.weights, {}, {});",
                          learner.array(observation), learner.array(scores)));
  const bool has_arm =
      shell(learner.folder, "(command -v qemu-aarch64 && command -v aarch64-linux-gnu-gcc) > /dev/null");
  fulmen::Trainer<> trainer{{.on_non_finite = fulmen::NonFinite::skip}};
  auto run = trainer.start(model);
  Tensors losses;
  for (std::int64_t i = 0; i < 100; ++i) losses.push_back(run.step(given[i]).loss);
  run.finish();
  model.eval();
  for (const Machine& machine : has_arm ? std::vector{this_machine, arm} : std::vector{this_machine}) {
    CAPTURE(machine.compile);
    learner.execute(machine);
    CHECK(learner.losses.allclose(torch::stack(losses), 0, 1e-5, /*equal_nan=*/true));
    CHECK(learner.counts.equal(torch::tensor({99, 1})));
    learner.require_weights_of(model, 1e-5);
    require_close({scores}, {policy(observation)});
  }
  CHECK(learner.compiles("${CXX:-c++} -x c++ -fsyntax-only"));
}

TEST_CASE("Each optimizer goes on in C from where it was, at the rates that the caller sets", "[export]") {
  const Data data{torch::kDouble};
  const auto check = [&](const auto& make) {
    Classifier model{torch::kDouble};
    auto optimizer = make(model);
    const int earlier_steps = optimizer.param_groups().size() == 1 ? 3 : 0;
    for (int i = 0; i < earlier_steps; ++i) step(model, optimizer, data[i]);
    Learner learner;
    fulmen::export_training_c(learner.folder / "learner", model, optimizer, data[0]);
    learner.train(data, earlier_steps > 0 ? "learner.learning_rate *= 0.99;" : "learner.learning_rate[0] *= 0.99;");
    learner.execute({"${CC:-cc} -std=c99"});
    for (std::int64_t i = 0; i < 100; ++i) {
      optimizer.param_groups()[0].options.lr *= 0.99;
      step(model, optimizer, data[i]);
    }
    learner.require_weights_of(model, 1e-11);
  };
  using Options = optim::SGDOptions;
  check([](Classifier& model) {
    return optim::SGD{model.parameters(), {.lr = 0.05, .momentum = 0.9, .nesterov = true}};
  });
  check([](Classifier& model) {
    return optim::SGD{{model.head->parameters(), Options{.dampening = 0.3, .lr = 0.05, .momentum = 0.5}},
                      {model.hidden->parameters(), Options{.lr = 0.001, .maximize = true, .weight_decay = 0.1}}};
  });
  check([](Classifier& model) {
    return optim::Adam{model.parameters(), {.amsgrad = true, .betas = {0, 0.9}, .lr = 0.01, .weight_decay = 0.1}};
  });
}

TEST_CASE("A bad label in C changes nothing", "[export]") {
  Data data;
  Classifier model;
  Learner learner;
  fulmen::export_training_c(learner.folder / "learner", model, data[0]);
  data.labels.select(1, 8).fill_(4);
  learner.train(data);
  learner.execute({"${CC:-cc} -std=c99"});
  CHECK(learner.losses.isnan().all().item<bool>());
  CHECK(learner.counts.equal(torch::tensor({0, 100})));
  learner.require_weights_of(model, 0);
}

TEST_CASE("A step in C draws new random numbers, with the right distributions", "[export]") {
  struct Noisy : Classifier {
    Tensor training_step(const Batch& /*batch*/) { return twist(unused.sum() * 0 + torch::ones({2500}), 0).mean(); }
  };
  const auto check = [](const std::function<Tensor(T)>& draw, double mean, double deviation) {
    const Data data;
    Noisy model;
    model.twist = [&](T ones, std::int64_t) { return draw(ones); };
    Learner learner;
    const Tensor before = at::detail::getDefaultCPUGenerator().get_state();
    fulmen::export_training_c(learner.folder / "learner", model, data[0]);
    CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(before));
    learner.train(data);
    learner.execute({"${CC:-cc} -std=c99"});
    CHECK(std::abs(learner.losses.mean().item<double>() - mean) < 4 * deviation / 500);
    CHECK(std::abs((learner.losses.std().item<double>() * 50 / deviation) - 1) < 0.25);
  };
  check([](T ones) { return torch::dropout(ones, 0.2, true); }, 1, 0.5);
  check([](T ones) { return (ones * torch::randn({2500})).square(); }, 1, std::numbers::sqrt2);
  check([](T ones) { return ones * torch::empty_like(ones).uniform_(2, 5); }, 3.5, std::sqrt(0.75));
}

TEST_CASE("A step that C cannot repeat is refused", "[export]") {
  const Data data;
  const support::TempDir folder;
  Classifier model;
  const auto refused = [&](const std::function<Tensor(Tensor, std::int64_t)>& twist, const std::string& reason) {
    model.twist = twist;
    CHECK_THROWS_WITH(fulmen::export_training_c(folder / "learner", model, data[0]), ContainsSubstring(reason));
  };
  refused([](T x, std::int64_t batch_idx) { return x * (batch_idx + 5); }, "from call to call");
  refused([](T x, std::int64_t) { return x.lgamma(); }, "aten::lgamma");
  refused([](T x, std::int64_t) { return x * torch::randint(3, {18}); }, "aten::randint");
  refused([](T x, std::int64_t) { return x * x.sum().item<float>(); }, "item");
  CHECK(std::filesystem::is_empty(folder.path()));

  Classifier other;
  const fulmen::ExportedLearner learner = fulmen::export_training_c(folder / "learner", other, data[0]);
  CHECK_THROWS_WITH(fulmen::export_c(
                        folder / "policy", {.learner = learner}, [&](T x) { return model.head(x); }, torch::ones({18})),
                    ContainsSubstring("none of the weights"));
}

}  // namespace

}  // namespace training_c_test
