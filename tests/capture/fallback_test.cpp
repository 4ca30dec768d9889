#include "support/pch.hpp"

#include "capture/scripted.hpp"
#include "support/ranks.hpp"

namespace {

using namespace capture_tests;
using Catch::Matchers::ContainsSubstring;

Tensor doubled(const Tensor& tensor) { return tensor * 2; }
Tensor positive_part(const Tensor& tensor) { return tensor.masked_select(tensor > 0); }

TORCH_LIBRARY(capture_tests, library) {
  library.def("untagged(Tensor tensor) -> Tensor");
  library.def("compliant(Tensor tensor) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("lying(Tensor tensor) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("untagged", c10::DispatchKey::CPU, doubled);
  library.impl("compliant", c10::DispatchKey::CPU, doubled);
  library.impl("lying", c10::DispatchKey::CPU, positive_part);
}

Tensor call(const std::string& name, const Tensor& tensor) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("capture_tests::" + name).c_str(), "");
  return op.typed<Tensor(const Tensor&)>().call(tensor.detach());
}

/// Requires the eager result, no replay at all, and one warning that gives the reason.
void require_fallback(const Experiment& experiment, const std::string& reason) {
  const Outcome outcome = require_as_eager(experiment);
  REQUIRE(outcome.warnings.size() == 1);
  CHECK_THAT(outcome.warnings[0],
             ContainsSubstring("[Captured] training goes on eagerly") && ContainsSubstring(reason));
  CHECK_THAT(outcome.stats.fallback.value_or(""), ContainsSubstring(reason));
  CHECK(outcome.stats.replayed == 0);
}

void require_fallback(const std::function<Tensor(Scripted&, const Tensor&)>& change, const std::string& reason) {
  INFO(reason);
  require_fallback({classifier(change), classified_rows(160)}, reason);
}

TEST_CASE("An operation that cannot be replayed is named", "[capture]") {
  require_fallback([](Scripted&, const Tensor& z) { return z / z.abs().max().item<double>(); }, "item()");
  require_fallback([](Scripted&, const Tensor& z) { return z.allclose(z) ? z : -z; }, "hands a tensor's value");
  require_fallback([](Scripted&, const Tensor& z) { return z * (z > 0).nonzero().size(0); }, "aten::nonzero");
  require_fallback([](Scripted&, const Tensor& z) { return z * z.index({z > 0}).sum(); }, "aten::index returns");
  require_fallback([](Scripted&, const Tensor& z) { return z + call("untagged", z); }, "capture_tests::untagged");
  require_fallback([](Scripted&, const Tensor& z) { return z + torch::eye(3).to_sparse().to_dense()[0]; }, "sparse");
  require_fallback([](Scripted&, const Tensor& z) { return z + torch::ones({1}).resize_({9})[0]; }, "aten::resize_");
  require_fallback(
      [](Scripted&, const Tensor& z) {
        z.register_hook([](const Tensor& gradient) { return gradient / gradient.norm().item<double>(); });
        return z;
      },
      "item()");
}

using Tensors = std::vector<Tensor>;

/// Numbers that follow from the logits `z`, and stay the same through the first checks as they might in a real fit.
Tensor steady(const Tensor& z, c10::IntArrayRef numbers) { return torch::tensor(numbers) + (z.max() > 100); }

TEST_CASE("An operation that LibTorch runs on the host through a pointer is named", "[capture]") {
  const auto require_named = [](const std::string& name, const std::function<Tensor(const Tensor&)>& use) {
    require_fallback([&](Scripted&, const Tensor& z) { return z * use(z).sum(); }, "aten::" + name + " reads");
  };
  require_named("tensor_split", [](const Tensor& z) { return z.tensor_split(steady(z, {2, 5}))[1]; });
  require_named("quantile", [](const Tensor& z) { return z.quantile(0.3); });
  require_named("nanquantile", [](const Tensor& z) { return z.nanquantile(torch::full({2}, 0.3)); });
  require_named("max_pool1d", [](const Tensor& z) { return torch::max_pool1d(z.detach(), 2); });
  require_named("_reshape_from_tensor", [](const Tensor& z) { return at::_reshape_from_tensor(z, steady(z, {4, 6})); });
  require_named("ctc_loss", [](const Tensor& z) {
    return torch::ctc_loss(z.log_softmax(1).unsqueeze(1), steady(z, {1, 2}), steady(z, {8}), steady(z, {2}));
  });

  require_named("_pad_packed_sequence", [](const Tensor& z) {
    return std::get<0>(at::_pad_packed_sequence(z, steady(z, {5, 3}), false, 0, 2));
  });
  require_named("_pack_padded_sequence_backward", [](const Tensor& z) {
    return at::_pack_padded_sequence_backward(z, {2, 5, 3}, steady(z, {5, 3}), false);
  });
  const Tensor state = torch::zeros({1, 5, 3});
  const auto weights = [](std::int64_t gates) { return Tensors(2, torch::ones({gates * 3, 3})); };
  require_named("lstm", [&](const Tensor& z) {
    return std::get<0>(torch::lstm(z, steady(z, {5, 3}), {state, state}, weights(4), false, 1, 0, true, false));
  });
  require_named("gru", [&](const Tensor& z) {
    return std::get<0>(torch::gru(z, steady(z, {5, 3}), state, weights(3), false, 1, 0, true, false));
  });
  require_named("rnn_relu", [&](const Tensor& z) {
    return std::get<0>(torch::rnn_relu(z, steady(z, {5, 3}), state, weights(1), false, 1, 0, true, false));
  });
  require_named("rnn_tanh", [&](const Tensor& z) {
    return std::get<0>(torch::rnn_tanh(z, steady(z, {5, 3}), state, weights(1), false, 1, 0, true, false));
  });

  require_named("_sobol_engine_initialize_state_", [](const Tensor&) {
    Tensor directions = torch::zeros({2, 30}, torch::kLong);
    return at::_sobol_engine_initialize_state_(directions, 2) > 0;
  });
  require_named("_rowwise_prune", [](const Tensor& z) {
    return std::get<0>(at::_rowwise_prune(z.detach(), z.select(1, 0) < 100, torch::kLong));
  });
  require_named("_saturate_weight_to_fp16", [](const Tensor& z) { return at::_saturate_weight_to_fp16(z.detach()); });
  require_named("choose_qparams_optimized", [](const Tensor& z) {
    return std::get<0>(at::choose_qparams_optimized(z.detach().flatten(), 24, 4, 0.5, 8));
  });
  if (std::ranges::count(at::Context::supportedQEngines(), at::kFBGEMM) > 0) {
    require_named("fbgemm_linear_quantize_weight",
                  [](const Tensor& z) { return std::get<0>(at::fbgemm_linear_quantize_weight(z.detach())) > 0; });
  }
}

TEST_CASE("An operation that takes a size or a position from a tensor runs eagerly", "[capture]") {
  const auto require_seen = [](const std::string& reason, const std::function<Tensor(const Tensor&)>& use) {
    require_fallback([&](Scripted&, const Tensor& z) { return z * use(z).sum(); }, reason);
  };
  require_seen("item()", [](const Tensor& z) { return z.narrow(0, steady(z, {2})[0], 3); });
  require_seen("item()", [](const Tensor& z) { return z.index({steady(z, {2})[0]}); });
  require_seen("item()", [](const Tensor& z) { return torch::one_hot(steady(z, {2, 0})); });
  require_seen("aten::repeat_interleave", [](const Tensor& z) { return z.repeat_interleave(steady(z, {1, 0, 2}), 1); });
  require_seen("aten::_pack_padded_sequence", [](const Tensor& z) {
    return torch::nn::utils::rnn::pack_padded_sequence(z.unsqueeze(2), steady(z, {8, 4, 2})).data();
  });
}

TEST_CASE("The same operations are replayed when they use no pointer", "[capture]") {
  const Script script = classifier([](Scripted&, const Tensor& z) {
    const Tensor sum = z.tensor_split({2, 5})[1].sum() + torch::max_pool1d(z, 2).sum() + torch::rms_norm(z, {3}).sum() +
                       torch::hinge_embedding_loss(z, z.detach().sign()) + torch::cdist(z, z.exp(), 2, 1).sum() +
                       torch::cdist(z, z.exp(), 1).sum();
    return z * sum.sin();
  });
  require_replayed({script, classified_rows(80)}, 6);
}

template <class Storage = c10::StorageImpl>
constexpr bool pointers_can_be_seen = requires(Storage& storage) { storage.has_materializer(); };

TEST_CASE("A step that takes a pointer to its batch or to a result runs eagerly", "[capture]") {
  if (!pointers_can_be_seen<>) SKIP("this LibTorch does not tell of pointers");
  // No check would find these, since the branch that is taken is always the same.
  const std::string reason = "through data_ptr or accessor";
  require_fallback([](Scripted&, const Tensor& z) { return *z.data_ptr<float>() > 100 ? -z : z; }, reason);
  require_fallback([](Scripted&, const Tensor& z) { return *z.exp()[1].data_ptr<float>() < 0 ? -z : z; }, reason);
  require_fallback([](Scripted&, const Tensor& z) { return z.accessor<float, 2>()[0][0] > 100 ? -z : z.sin(); },
                   reason);
  require_fallback(
      [](Scripted&, const Tensor& z) {
        z.register_hook([](const Tensor& gradient) { return *gradient.data_ptr<float>() > 9 ? -gradient : gradient; });
        return z;
      },
      reason);
  const Script on_the_batch = classifier() + [](Scripted& self) {
    self.step = [step = self.step](const Tensor& x, const Tensor& y) {
      return step(*y.data_ptr<std::int64_t>() > 100 ? -x : x, y);
    };
  };
  require_fallback({on_the_batch, classified_rows(160)}, reason);
}

TEST_CASE("A backward pass that reads a value is named", "[capture]") {
  require_fallback([](Scripted&, const Tensor& z) { return z - z.max(); }, "in MaxBackward");
  require_fallback([](Scripted&, const Tensor& z) { return z.cumprod(1); }, "in CumprodBackward");
}

TEST_CASE("A backward pass that equal steers runs eagerly", "[capture]") {
  require_fallback(
      [](Scripted&, const Tensor& z) {
        z.register_hook([](const Tensor& gradient) { return gradient.equal(-gradient) ? gradient : gradient * 2; });
        return z;
      },
      "steers the backward pass");
}

TEST_CASE("A step that returns a sparse tensor runs eagerly", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [weight = self.register_parameter("weight", torch::ones({})), count = torch::ones({1}).to_sparse()](
                    const Tensor& x, const Tensor&) { return Output{{x.sum() * weight, count}}; };
  };
  require_fallback({script, classified_rows(160)}, "the step returns a sparse");
}

TEST_CASE("An absolute offset into the batch is never replayed", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [weight = self.register_parameter("weight", torch::ones({}))](const Tensor& x, const Tensor&) {
      return Output{{x.as_strided({2}, {1}, 0).sum() * weight}};
    };
  };
  Experiment experiment{script, classified_rows(160)};
  CHECK_THROWS_WITH(train(experiment, fulmen::Captured{}), ContainsSubstring("on a batch that is a view"));
  for (auto& [x, y] : experiment.batches) x = x.clone(), y = y.clone();
  require_fallback(experiment, "aten::as_strided");
}

TEST_CASE("Training is eager if another library holds the dispatch key", "[capture]") {
  if (support::passed_on({1})) return;  // in a process of its own, where nothing has recorded yet
  torch::Library other{torch::Library::IMPL, "_", c10::DispatchKey::Fake, __FILE__, __LINE__};
  other.fallback(torch::CppFunction::makeFallthrough());
  require_fallback({classifier(), classified_rows(160)}, "another library");
}

TEST_CASE("A replay that gets another answer from equal is undone", "[capture]") {
  const Script script = [](Scripted& self) {
    const Tensor calls = self.register_buffer("calls", torch::zeros({}));
    classifier([=](Scripted&, const Tensor& logits) {
      const Tensor z = torch::dropout(logits, 0.5, true);
      return calls.add_(1).equal(torch::full({}, 9.0)) ? -z : z;
    })(self);
  };
  const Outcome outcome = require_as_eager({script, classified_rows(160)});
  CHECK(outcome.stats.replayed == 4);
  REQUIRE(outcome.warnings.size() == 1);
  CHECK_THAT(outcome.warnings[0], ContainsSubstring("from step 8: aten::equal gave another answer"));
}

TEST_CASE("A custom operation that vouches for its schema is replayed", "[capture]") {
  const Script script = classifier([](Scripted&, const Tensor& z) { return z + call("compliant", z); });
  require_replayed({script, classified_rows(80)}, 6);
}

TEST_CASE("An operation whose shape changes without notice is an error", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [weight = self.register_parameter("weight", torch::ones({}))](const Tensor& x, const Tensor&) {
      return Output{{call("lying", x).sum() * weight}};
    };
  };
  Experiment experiment{script, std::vector(6, Batch{torch::ones({2}), torch::ones({2})})};
  experiment.batches.emplace_back(torch::arange(2.0), torch::ones({2}));
  CHECK_THROWS_WITH(train(experiment, fulmen::Captured{}),
                    ContainsSubstring("capture_tests::lying returned another shape"));
}

TEST_CASE("A step with effects that a replay would miss runs eagerly", "[capture]") {
  Tensor kept;
  require_fallback([&](Scripted&, const Tensor& z) { return kept = z.detach().exp(), z; },
                   "keeps the result of aten::exp");
  require_fallback([](Scripted& self, const Tensor& z) { return ++self.member > 10 ? z * 2 : z; }, "changes a member");
  require_fallback([](Scripted& self, const Tensor& z) { return self.context().global_step() > 10 ? z * 2 : z; },
                   "context()");

  const Script hook = [](Scripted& self) { self.parameters()[0].register_hook([](const Tensor& g) { return g * 2; }); };
  require_fallback({classifier() + hook, classified_rows(160)}, "register_hook");
}

TEST_CASE("The first checks find a step that depends on the host", "[capture]") {
  std::vector<float> large((1U << 18U) + 1);
  require_fallback(
      [](Scripted& self, const Tensor& z) { return z * (1 + (1e-12 * static_cast<double>(self.seen->batches))); },
      "gives aten::mul other");
  require_fallback([](Scripted& self, const Tensor& z) { return z.clamp_max(self.seen->batches); },
                   "aten::clamp_max other");
  require_fallback([](Scripted& self, const Tensor& z) { return self.seen->batches % 2 == 0 ? z.sin() : z.cos(); },
                   "runs aten::cos where it ran aten::sin");
  require_fallback([](Scripted& self, const Tensor& z) { return self.log("n", self.seen->batches), z; },
                   "other numbers");
  require_fallback(
      [](Scripted&, const Tensor& z) { return z * torch::tensor(std::vector{*z.const_data_ptr<float>()}); },
      "other arguments");
  require_fallback(
      [&](Scripted&, const Tensor& z) { return z + torch::from_blob(large.data(), {std::ssize(large)}).sum(); },
      "1 MiB");
  // Only the values show these two, since the operations and their arguments are the same each time.
  require_fallback(
      [](Scripted&, const Tensor& z) { return torch::manual_seed(1), z + torch::rand({3}) + torch::rand({3}); },
      "other values");
  require_fallback(
      [](Scripted&, const Tensor& z) {
        z.register_hook([](const Tensor& gradient) { *const_cast<float*>(gradient.const_data_ptr<float>()) = 1; });
        return z;
      },
      "other gradients");
}

TEST_CASE("Batches, outputs and gradients that cannot be replayed run eagerly", "[capture]") {
  Experiment experiment{classifier(), classified_rows(160)};
  SECTION("a batch that requires a gradient") {
    for (auto& [x, y] : experiment.batches) x = x.clone().requires_grad_();
    require_fallback(experiment, "batch requires a gradient");
  }
  SECTION("a sparse batch") {
    for (auto& [x, y] : experiment.batches) x = x.to_sparse();
    require_fallback(experiment, "batch holds a sparse");
  }
  SECTION("a sparse gradient") {
    experiment.script = [](Scripted& self) {
      auto table = self.add(torch::nn::Embedding{torch::nn::EmbeddingOptions{3, 2}.sparse(true)});
      self.step = [=](const Tensor&, const Tensor& y) mutable { return Output{{table(y).square().sum()}}; };
    };
    require_fallback(experiment, "sparse");
  }
  SECTION("a hook that changes the loss's own gradient") {
    experiment.script = classifier() + [](Scripted& self) {
      self.step = [step = self.step](const Tensor& x, const Tensor& y) {
        Output output = step(x, y);
        output->loss.register_hook([](const Tensor& gradient) { gradient.mul_(2); });
        return output;
      };
    };
    require_fallback(experiment, "loss's own gradient");
  }
  SECTION("a step that reads the gradient so far, which a hook keeps alive") {
    experiment.options.accumulate_grad_batches = 7;
    experiment.script = classifier([](Scripted& self, const Tensor& z) {
      const Tensor gradient = self.parameters()[0].grad();
      return gradient.defined() ? z * gradient.norm() : z;
    });
    require_fallback(experiment, "a parameter's gradient");
  }
  SECTION("a skipped batch") {
    experiment.script = classifier() + [](Scripted& self) {
      self.step = [&self, step = self.step](const Tensor& x, const Tensor& y) {
        return self.seen->batches % 3 == 0 ? std::nullopt : step(x, y);
      };
    };
    require_fallback(experiment, "no loss");
  }
  SECTION("a tensor that is replaced before each step") {
    Tensor scale;
    experiment.script = classifier([&](Scripted&, const Tensor& z) { return z * scale; }) + [&](Scripted& self) {
      self.before_batch = [&](std::int64_t batches) { scale = torch::full({}, batches + 1, torch::kFloat); };
    };
    require_fallback(experiment, "replaced all the time");
  }
}

TEST_CASE("A later change on the host is found", "[capture]") {
  double outside = 1;
  Experiment experiment{{}, classified_rows(240), {.max_epochs = 1}, {.check_every_n_steps = 10}};
  const auto changing_at = [&](std::int64_t when, const std::function<void(Scripted&)>& change) {
    return classifier([&](Scripted& self, const Tensor& z) { return z * (outside + self.member); }) +
           [&, when, change](Scripted& self) {
             outside = 1;
             self.before_batch = [&, when, change](std::int64_t batches) {
               if (batches == when) change(self);
             };
           };
  };
  Outcome outcome;
  SECTION("at once in a member of the module") {
    experiment.script = changing_at(8, [](Scripted& self) { self.member = 1; });
    outcome = require_as_eager(experiment);
    CHECK(outcome.stats.replayed == 4);
  }
  SECTION("at once in a member, even for one step just after an epoch's check") {
    experiment.options.max_epochs = 2;
    experiment.script = changing_at(0, [](Scripted&) {}) + [](Scripted& self) {
      self.before_batch = [&self](std::int64_t batches) { self.member = batches % 33 == 0 ? 1 : 0; };
    };
    outcome = require_as_eager(experiment);
    CHECK(outcome.stats.replayed == 26);
  }
  SECTION("at once between epochs") {
    experiment.options.max_epochs = 2;
    experiment.script = changing_at(30, [&](Scripted&) { outside = 2; });
    outcome = require_as_eager(experiment);
    CHECK(outcome.stats.replayed == 24);
  }
  SECTION("at once if it is a new hook") {
    experiment.script = changing_at(8, [](Scripted& self) {
      self.parameters()[0].register_hook([](const Tensor& gradient) { return -gradient; });
    });
    outcome = require_as_eager(experiment);
    CHECK(outcome.stats.replayed == 4);
  }
  SECTION("otherwise by the next check, which owns up to the replays since the last") {
    experiment.script = changing_at(8, [&](Scripted&) { outside = 2; });
    outcome = train(experiment, fulmen::Captured{experiment.capture});
    CHECK_THAT(outcome.warnings.at(0), ContainsSubstring("from step 14") && ContainsSubstring("Up to 10 replays"));
  }
  CHECK(outcome.warnings.size() == 1);
  CHECK(outcome.stats.fallback);
}

TEST_CASE("A change on the host after the last check is reported when the fit ends", "[capture]") {
  double outside = 1;
  std::function<Tensor(const Tensor&)> use = [&](const Tensor& z) { return z * outside; };
  std::function<void(Scripted&)> at_step_12 = [](Scripted&) {};
  const Script script = classifier([&](Scripted&, const Tensor& z) { return use(z); }) + [&](Scripted& self) {
    self.before_batch = [&](std::int64_t batches) {
      if (batches == 9) outside = 2;
      if (batches == 12) at_step_12(self);
    };
  };
  Experiment experiment{script, classified_rows(160)};
  const auto require_reported = [&](const std::string& reason, std::int64_t replays) {
    const Outcome outcome = train(experiment, fulmen::Captured{});
    REQUIRE(outcome.warnings.size() == 1);
    CHECK_THAT(outcome.warnings[0], ContainsSubstring("at the end of training") && ContainsSubstring(reason) &&
                                        ContainsSubstring(fmt::format("Up to {} replays", replays)));
    CHECK_THAT(outcome.stats.fallback.value_or(""), ContainsSubstring(reason));
  };
  SECTION("at a limit") { require_reported("gives aten::mul other", 16); }
  SECTION("with a short batch, which is not replayed") {
    experiment.batches = classified_rows(157);
    require_reported("gives aten::mul other", 15);
  }
  SECTION("on a request to stop") {
    at_step_12 = [](Scripted& self) { self.context().request_stop(); };
    require_reported("gives aten::mul other", 9);
  }
  SECTION("if on_train_end changes the mode") {
    experiment.script = script + [](Scripted& self) { self.after_training = [&self] { self.eval(); }; };
    require_reported("gives aten::mul other", 16);
  }
  SECTION("if only backward changes") {
    use = [&](const Tensor& z) {
      z.register_hook([&](const Tensor& gradient) { return gradient * outside; });
      return z;
    };
    require_reported("gives aten::mul other", 16);
  }
  SECTION("if the step can no longer be replayed") {
    use = [&](const Tensor& z) { return outside == 1 ? z : z / z.max().item<double>(); };
    require_reported("item()", 16);
  }
  SECTION("if the step would have thrown") {
    use = [&](const Tensor& z) { return outside == 1 ? z : throw std::runtime_error{"too hot"}; };
    require_reported("fails with \"too hot\"", 16);
  }
}

TEST_CASE("The last check finds no fault with a sound step", "[capture]") {
  Experiment experiment{{}, classified_rows(80)};
  SECTION("whose on_train_end frees what it reads") {
    experiment.script = [](Scripted& self) {
      const auto scale = std::make_shared<std::vector<double>>(1, 2.0);
      classifier([=](Scripted&, const Tensor& z) { return z * scale->at(0); })(self);
      self.after_training = [=] { scale->clear(); };
    };
    require_replayed(experiment, 6);
  }
  SECTION("whose table of a value per step has run out") {
    experiment.script = [](Scripted& self) {
      const Tensor table = self.register_buffer("table", torch::linspace(1, 2, 10));
      const Tensor position = self.register_buffer("position", torch::full({1}, -1, torch::kLong));
      classifier([=](Scripted&, const Tensor& z) { return z * table.index_select(0, position.add_(1)); })(self);
    };
    require_replayed(experiment, 6);
  }
}

TEST_CASE("The last check of a host's loop needs none of the host's batches, and leaves no mark", "[capture]") {
  const support::Warnings warnings;
  double outside = 1;
  Scripted model;
  const Tensor steps = model.register_buffer("steps", torch::zeros({}));
  at::Generator generator = at::detail::createCPUGenerator(3);
  classifier([&](Scripted&, const Tensor& z) {
    return torch::dropout(z, 0.5, true) * outside + steps.add_(1) * torch::rand({3}, generator);
  })(model);
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  auto run = trainer.start(model);
  std::vector<std::int64_t> label{0};
  for (int step = 0; step < 10; ++step) {
    run.step(
        Batch{torch::randn({8, 12}).slice(1, 0, 12, 2), torch::from_blob(label.data(), {1}, torch::kLong).expand({8})});
  }
  label[0] = 99;  // which cross-entropy would refuse
  const auto state = [&] {
    const Tensor weight = model.parameters()[0];
    return Tensors{weight.clone(), weight.grad().clone(), steps.clone(), generator.get_state(),
                   at::detail::getDefaultCPUGenerator().get_state()};
  };
  const Tensors before = state();
  const double loss = run.metrics().at("loss");
  outside = GENERATE(1, 2);
  const fulmen::FitResult result = [&] {
    const torch::NoGradGuard no_grad;
    return run.finish();
  }();
  CHECK(support::Warnings::messages().size() == (outside == 1 ? 0 : 1));
  CHECK(trainer.accelerator().strategy().stats().replayed == 6);
  CHECK(distance(state(), before) == 0);
  CHECK(result.metrics.at("loss") == loss);
}

TEST_CASE("Shapes that never repeat run eagerly, with one warning", "[capture]") {
  Experiment experiment{classifier(), {}};
  const Tensor x = torch::randn({220, 6});
  for (int rows = 1; rows <= 220; ++rows)
    experiment.batches.emplace_back(x.slice(0, 0, rows), torch::zeros({rows}, torch::kLong));
  const Outcome outcome = require_as_eager(experiment);
  CHECK(outcome.stats.eager == 220);
  REQUIRE(outcome.warnings.size() == 1);
  CHECK_THAT(outcome.warnings[0], ContainsSubstring("200 steps in a row ran eagerly"));
}

TEST_CASE("A bad batch throws LibTorch's error in every kind of step, and the run goes on", "[capture]") {
  const std::size_t bad_step = GENERATE(1, 2, 6);  // while recording, checking and replaying
  const Experiment experiment{classifier(), classified_rows(80)};
  const Outcome eager = train(experiment, fulmen::SingleDevice{});
  fulmen::seed_everything(7);
  Scripted model;
  experiment.script(model);
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer{experiment.options};
  auto run = trainer.start(model);
  for (std::size_t step = 0; step < experiment.batches.size(); ++step) {
    const auto& [x, y] = experiment.batches[step];
    if (step == bad_step) CHECK_THROWS_WITH(run.step(Batch{x, y + 3}), ContainsSubstring("out of bounds"));
    run.step(Batch{x, y});
  }
  CHECK(trainer.accelerator().strategy().stats().replayed == 6);
  CHECK(distance(model.parameters(), {eager.state.begin(), eager.state.end() - 1}) == 0);
}

TEST_CASE("Captured refuses options that make no sense", "[capture]") {
  CHECK_THROWS_WITH(fulmen::Captured{{.check_every_n_steps = 0}},
                    "[Captured] check_every_n_steps must be at least 1, got 0.");
  CHECK_THROWS_WITH(fulmen::Captured{{.initial_checks = 0}}, "[Captured] initial_checks must be at least 1, got 0.");
  CHECK_THROWS_WITH(fulmen::Captured{{.max_recordings = -1}}, "[Captured] max_recordings must be at least 1, got -1.");
}

}  // namespace
