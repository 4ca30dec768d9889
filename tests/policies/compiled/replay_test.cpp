#include "support/pch.hpp"

#include "policies/compiled/scripted.hpp"
#include "support/temp_dir.hpp"

namespace replay_test {

namespace {

using namespace capture_tests;
namespace nn = torch::nn;
using nn::functional::cross_entropy;

Script sequential(torch::Dtype type, const std::function<nn::Sequential()>& make) {
  return [=](Scripted& self) {
    self.step = [&self, network = self.add(make())](const Tensor& x, const Tensor& y) mutable {
      const Tensor logits = network->forward(x);
      Tensor loss = cross_entropy(logits, y);
      self.log("accuracy", logits.argmax(1).eq(y).to(torch::kFloat).mean(), {.on_epoch = true});
      self.log("before_penalty", loss);
      self.log("rows", x.size(0));
      loss += logits.square().mean() * 1e-3;
      return Output{{loss}};
    };
    for (const Tensor& tensor : self.parameters()) tensor.set_data(tensor.to(type));
    for (const Tensor& tensor : self.buffers()) tensor.set_data(tensor.is_floating_point() ? tensor.to(type) : tensor);
  };
}

Script perceptron(torch::Dtype type = torch::kFloat) {
  return sequential(type, [] {
    return nn::Sequential{nn::Linear(6, 21), nn::ReLU(), nn::Linear(21, 16), nn::Tanh(), nn::Linear(16, 3)};
  });
}

Script convolutional(torch::Dtype type) {
  return sequential(type, [] {
    return nn::Sequential{nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::ReLU(),       nn::MaxPool2d(2),
                          nn::Flatten(),       nn::Dropout(0.3),   nn::Linear(36, 3)};
  });
}

Script recurrent(torch::Dtype type) {
  return [=](Scripted& self) {
    auto lstm = self.add(nn::LSTM{nn::LSTMOptions{6, 8}.num_layers(2).batch_first(true)});
    self.step = [lstm, head = self.add(nn::Linear(8, 3))](const Tensor& x, const Tensor& y) mutable {
      return Output{{cross_entropy(head(std::get<0>(lstm(x)).select(1, -1)), y)}};
    };
    self.to(type);
  };
}

Script tied_transformer(torch::Dtype type) {
  return [=](Scripted& self) {
    auto embedding = self.add(nn::Embedding(11, 8));
    auto block = self.add(nn::TransformerEncoderLayer{nn::TransformerEncoderLayerOptions{8, 2}.dim_feedforward(16)});
    self.register_parameter("head", embedding->weight);
    self.step = [=](const Tensor& tokens, const Tensor& next) mutable {
      const Tensor mask = torch::full({5, 5}, -INFINITY, type).triu(1);
      const Tensor hidden = block(embedding(tokens).transpose(0, 1), mask).transpose(0, 1);
      const Tensor heads = hidden.unsqueeze(1);
      const Tensor mixed = torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, true).squeeze(1);
      return Output{{cross_entropy(mixed.matmul(embedding->weight.t()).flatten(0, 1), next.flatten())}};
    };
    self.to(type);
  };
}

/// Ten batches an epoch, the last of 5 rows.
constexpr std::int64_t rows = 77;

TEST_CASE("Captured trains networks to the same bits as SingleDevice", "[capture]") {
  const torch::Dtype type = GENERATE(torch::kDouble, torch::kFloat);
  CAPTURE(type);
  torch::manual_seed(1);
  const Tensor labels = torch::randint(3, {rows});
  Experiment experiment{{}, {}, {.max_steps = 200}};
  // One recording for the full batch and one for any other. oneDNN's LSTM has one for each size that comes after that.
  const auto check = [&](std::int64_t recordings = 2) {
    CHECK(require_replayed(experiment, 200 - recordings).eager == 0);
  };
  SECTION("a perceptron") {
    experiment.script = perceptron(type), experiment.batches = classified_rows(rows, type);
    check();
  }
  SECTION("convolution, batch norm and dropout") {
    experiment.script = convolutional(type);
    experiment.batches = batches_of(torch::randn({rows, 1, 8, 8}, type), labels);
    check();
  }
  SECTION("an LSTM") {
    experiment.script = recurrent(type);
    experiment.batches = batches_of(torch::randn({rows, 4, 6}, type), labels);
    check(3);
  }
  SECTION("a transformer block with tied embeddings") {
    const Tensor text = torch::randint(11, {rows, 6});
    experiment.script = tied_transformer(type);
    experiment.batches = batches_of(text.slice(1, 0, 5), text.slice(1, 1));  // two strided views of one storage
    check();
  }
}

TEST_CASE("The step's code runs once for each batch", "[capture]") {
  int calls = 0;
  const Script script = classifier([&](Scripted&, const Tensor& logits) { return ++calls, logits; });
  const Experiment experiment{script, classified_rows(800)};
  const fulmen::CompiledStats stats = train(experiment, fulmen::Captured{experiment.capture}).stats;
  CHECK(calls == 100);
  CHECK(std::tuple{stats.eager, stats.recorded, stats.replayed} == std::tuple{0, 1, 99});
}

TEST_CASE("The trainer's features work on replayed steps", "[capture]") {
  Experiment experiment{perceptron(), classified_rows(rows), {.max_epochs = 6}};
  SECTION("accumulation, with a short last window") {
    experiment.options.accumulate_grad_batches = 3;
    require_replayed(experiment, 45);
  }
  SECTION("clipping") {
    experiment.options.gradient_clip_val = 0.05;
    require_replayed(experiment, 45);
  }
  SECTION("a hook on the loss") {
    experiment.script = experiment.script + [](Scripted& self) {
      self.before_backward = [](const Tensor& loss) { loss.register_hook([](const Tensor& g) { return -g; }); };
    };
    require_replayed(experiment, 45);
  }
  SECTION("a hook that counts in a member") {
    experiment.script =
        experiment.script + [](Scripted& self) { self.before_batch = [&self](std::int64_t) { ++self.member; }; };
    require_replayed(experiment, 40);
  }
  SECTION("bfloat16") { require_replayed<fulmen::Bf16Mixed>(experiment, 45); }
  SECTION("weights that depend on the batch, 0 among them") {
    experiment.options.accumulate_grad_batches = 2;
    experiment.script = [](Scripted& self) {
      self.step = [layer = self.add(nn::Linear(6, 3))](const Tensor& x, const Tensor& y) mutable {
        return Output{{cross_entropy(layer(x), y), y[0]}};
      };
    };
    require_replayed(experiment, 30);
  }
}

TEST_CASE("Steps of many kinds are replayed", "[capture]") {
  Experiment experiment{{}, classified_rows(160)};
  const auto with_logits = [&](auto change) {
    experiment.script = classifier([=](Scripted&, const Tensor& logits) { return change(logits); });
  };
  const auto check = [&] { require_replayed(experiment, 16); };
  SECTION("constants that the host writes, and then changes in place") {
    with_logits([](const Tensor& logits) {
      std::array<float, 3> shift{0.5F, 0, -1};
      return logits * torch::tensor(std::vector<float>{1, 0, 2}).add_(1) + torch::from_blob(shift.data(), {3}).mul_(2) +
             torch::tensor({1.0F, 2.0F, 3.0F});
    });
    check();
  }
  SECTION("an out argument that is resized") {
    with_logits([](const Tensor& logits) {
      Tensor out = torch::empty({0});
      return logits + torch::sin_out(out, logits.detach());
    });
    check();
  }
  SECTION("random numbers that nothing uses") {
    with_logits([](const Tensor& logits) { return static_cast<void>(torch::rand({3})), logits + torch::randn({3}); });
    check();
  }
  SECTION("indexing by integers") {
    with_logits([](const Tensor& logits) { return logits.index({torch::indexing::Slice(), torch::randperm(3)}); });
    check();
  }
  SECTION("a gradient penalty") {
    with_logits([](const Tensor& logits) {
      const Tensor point = torch::randn({3}).requires_grad_();
      const Tensor slope = torch::autograd::grad({(logits * point).tanh().sum()}, {point}, {}, true, true)[0];
      return logits + slope.square();
    });
    check();
  }
  SECTION("a generator of the module's own, and a tensor that the host changes in place") {
    experiment.script = [](Scripted& outer) {
      const Tensor temperature = torch::ones({});
      const auto generator = at::detail::createCPUGenerator(3);
      classifier([=](Scripted&, const Tensor& logits) { return logits / temperature + torch::randn({3}, generator); })(
          outer);
      outer.before_batch = [=](std::int64_t batches) { temperature.fill_(1 + batches); };
    };
    check();
  }
  SECTION("parameters that share a gradient, get none, or are not registered") {
    experiment.script = [](Scripted& outer) {
      const Tensor a = outer.register_parameter("a", torch::ones({8, 3}));
      const Tensor b = outer.unregistered.emplace_back(torch::ones({8, 3}).requires_grad_());
      const Tensor left = outer.register_parameter("left", torch::ones({2}));
      const Tensor right = outer.register_parameter("right", torch::ones({1}));
      outer.register_parameter("unused", torch::ones({2}));
      classifier([=](Scripted&, const Tensor& logits) { return (a + b + logits) * torch::cat({left, right}); })(outer);
    };
    check();
  }
}

TEST_CASE("A step may change its batch in place", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [layer = self.add(nn::Linear(6, 3))](const Tensor& x, const Tensor& y) mutable {
      return Output{{cross_entropy(layer(x.mul_(2)), y)}};
    };
  };
  const Experiment experiment{script, classified_rows(80)};
  CHECK(train(experiment, fulmen::Captured{}).stats.replayed == 9);
  const std::vector<Batch> before = classified_rows(80);
  for (std::size_t i = 0; i < before.size(); ++i)
    CHECK(std::get<0>(experiment.batches[i]).equal(std::get<0>(before[i]) * 2));
}

TEST_CASE("A change of mode or of requires_grad records anew, and one of storage need not", "[capture]") {
  std::function<void(Scripted&)> change;
  const auto check = [&](std::int64_t recordings) {
    const Script script = convolutional(torch::kFloat) + [&](Scripted& self) {
      self.before_batch = [&](std::int64_t batches) {
        if (batches == 10) change(self);
      };
    };
    torch::manual_seed(1);
    const Experiment experiment{script, batches_of(torch::randn({160, 1, 8, 8}), torch::randint(3, {160}))};
    CHECK(require_replayed(experiment, 12).recorded == recordings);
  };
  SECTION("mode") {
    change = [](Scripted& self) { self.children()[0]->children()[5]->eval(); };
    check(2);
  }
  SECTION("requires_grad") {
    change = [](Scripted& self) { self.parameters()[0].set_requires_grad(false); };
    check(2);
  }
  SECTION("a parameter's storage") {
    change = [](Scripted& self) { self.parameters()[0].set_data(self.parameters()[0].detach() * 2); };
    check(1);
  }
  SECTION("a buffer's storage") {
    change = [](Scripted& self) { self.buffers()[0].set_data(torch::ones({4})); };
    check(1);
  }
}

TEST_CASE("Backward reads what forward read, though a hook gives a parameter other memory", "[capture]") {
  const Script script = perceptron() + [](Scripted& self) {
    self.before_backward = [&self](const Tensor& /*loss*/) {
      const Tensor weight = self.parameters()[2];
      weight.set_data(weight.detach().clone());
      std::vector<Tensor> in_freed_memory(8);
      for (Tensor& tensor : in_freed_memory) tensor = torch::full_like(weight, 1e6);
    };
  };
  require_replayed({script, classified_rows(160)}, 12);
}

TEST_CASE("The cache is bounded, and gives up only recordings that lie idle", "[capture]") {
  const Script script = classifier([](Scripted& self, const Tensor& z) {
    const std::int64_t way = self.batch_idx < 60 ? self.batch_idx % 3 : self.batch_idx % 2 * 2;
    if (way == 0) return z.tanh();
    return way == 1 ? z.sin() : z.cos();
  });
  Experiment experiment{script, classified_rows(480), {.max_epochs = 1}, {.max_recordings = 2}};
  const fulmen::CompiledStats crowded = require_replayed(experiment, 38);
  CHECK(std::tuple{crowded.recorded, crowded.eager} == std::tuple{2, 20});

  experiment.batches = classified_rows(2720);
  CHECK(require_replayed(experiment, 38 + 140).recorded == 3);
}

TEST_CASE("A user's loop and a resumed fit reach the same bits", "[capture]") {
  const support::Warnings of_a_vector_that_cannot_seek;
  const support::TempDir folder;
  const Experiment experiment{perceptron(), classified_rows(160), {.max_epochs = 2}};
  const Outcome eager = train(experiment, fulmen::SingleDevice{});
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer{experiment.options};
  std::vector<Tensor> losses;
  {
    fulmen::seed_everything(7);
    Scripted model;
    experiment.script(model);
    auto run = trainer.start(model);
    for (const Batch& batch : experiment.batches) losses.push_back(run.step(batch).loss);
    run.end_epoch();
    run.save_checkpoint(folder / "first.ckpt");
  }
  CHECK(trainer.accelerator().strategy().stats().replayed == 19);
  CHECK(distance(losses, {eager.seen.losses.begin(), eager.seen.losses.begin() + 20}) == 0);
  CHECK_FALSE(losses.back().requires_grad());

  Scripted resumed;
  experiment.script(resumed);
  trainer.fit(resumed, experiment.batches, {.ckpt_path = folder / "first.ckpt"});
  CHECK(trainer.accelerator().strategy().stats().replayed == 19);
  CHECK(distance(resumed.parameters(), {eager.state.begin(), eager.state.end() - 1}) == 0);
}

TEST_CASE("A batch of references is replayed, and the caller's tensors stay its own", "[capture]") {
  Scripted model;
  classifier()(model);
  const Batch batch = classified_rows(8)[0];
  auto [x, y] = batch;
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  auto run = trainer.start(model);
  for (int step = 0; step < 10; ++step) run.step(std::tie(x, y));
  CHECK(trainer.accelerator().strategy().stats().replayed == 9);
  CHECK(x.is_same(std::get<0>(batch)));
}

/// Applies random operations to a pool of 4 by 6 tensors. The same seed gives the same graph.
Tensor random_graph(unsigned seed, std::vector<Tensor> pool, const Tensor& buffer) {
  std::mt19937 random{seed};
  const auto pick = [&] { return pool[random() % pool.size()]; };
  for (int i = 0; i < 14; ++i) {
    const Tensor a = pick();
    const Tensor b = pick();
    const auto at = static_cast<std::int64_t>(random() % 3);
    Tensor c = a.clone(seed % 3 == 0 ? torch::MemoryFormat::Preserve
                                     : torch::MemoryFormat::Contiguous);  // its own, to change in place
    switch (random() % 16) {
      case 0:
        c = a + b;
        break;
      case 1:
        c = a * b.sigmoid();
        break;
      case 2:
        c = (a - b).relu();
        break;
      case 3:
        c = a.mm(b.t()).mm(b).tanh();
        break;
      case 4:
        c = a.t().reshape({4, 6});
        break;
      case 5:
        c = a.select(0, at).expand({4, 6});
        break;
      case 6:
        c = torch::cat({a.slice(1, 0, at), b.slice(1, at)}, 1);
        break;
      case 7:
        c.narrow(1, at, 2).add_(b.narrow(1, 1, 2));
        break;
      case 8:
        c.t().select(0, at).zero_();
        break;
      case 9:
        c.as_strided({24}, {1}).slice(0, at, 24, 5).mul_(0.5);
        break;
      case 10:
        c.diagonal(at).copy_(b.select(1, at));
        break;
      case 11:
        c = c.t_().unsqueeze_(0).relu_().squeeze(0).t();
        break;
      case 12:
        c = torch::dropout(a, 0.25, true);
        break;
      case 13:
        c = a.log_softmax(at % 2) - b.sum(at % 2, true) * 0.1;
        break;
      case 14:
        c = a + buffer.mul_(0.5).add_(b.detach().mean(0)).select(0, at);
        break;
      default:
        c.masked_fill_(b > 0, 0.25);
        break;
    }
    pool.push_back(c);
  }
  return (pool[1] * pool.back()).tanh().mean() + (pick() - pick()).square().mean();
}

TEST_CASE("Random graphs with views and in-place operations replay to the same bits", "[capture]") {
  const unsigned seed = GENERATE(range(0U, 60U));
  CAPTURE(seed);
  const torch::Dtype type = seed % 2 == 0 ? torch::kFloat : torch::kDouble;
  const Script script = [=](Scripted& self) {
    const Tensor plain = self.register_parameter("plain", torch::randn({4, 6}, type));
    const Tensor turned = self.register_parameter("turned", torch::randn({6, 4}, type));
    const Tensor buffer = self.register_buffer("buffer", torch::zeros({3, 6}, type));
    self.step = [=](const Tensor& x, const Tensor&) {
      return Output{{random_graph(seed, {x.slice(0, 0, 4), plain, turned.t(), x.slice(0, 1, 8, 2)}, buffer)}};
    };
  };
  require_replayed({script, classified_rows(96, type)}, 8);
}

}  // namespace

}  // namespace replay_test
