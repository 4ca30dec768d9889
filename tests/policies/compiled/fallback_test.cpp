#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/activations.hpp>

#include "policies/compiled/scripted.hpp"
#include "support/ranks.hpp"

namespace fallback_test {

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

struct Reversed : torch::autograd::Function<Reversed> {
  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& x) { return x * 1; }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext* /*context*/, std::vector<Tensor> gradients) {
    return {-gradients[0]};
  }
};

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
  require_fallback([](Scripted&, const Tensor& z) { return z + call("untagged", z); }, "capture_tests::untagged");
  require_fallback([](Scripted&, const Tensor& z) { return z + torch::eye(3).to_sparse().to_dense()[0]; }, "sparse");
  require_fallback([](Scripted&, const Tensor& z) { return z + torch::ones({1}).resize_({9})[0]; }, "aten::resize_");
  require_fallback(
      [](Scripted&, const Tensor& z) {
        z.register_hook([](const Tensor& gradient) { return gradient / gradient.norm().item<double>(); });
        return z;
      },
      "register_hook");
  require_fallback([](Scripted&, const Tensor& z) { return Reversed::apply(z); }, "custom autograd function");
  require_fallback([](Scripted&, const Tensor& z) { return fulmen::checkpoint_activations(&doubled, z); },
                   "checkpoint_activations");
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

TEST_CASE("A step that writes through a pointer to a result runs eagerly", "[capture]") {
  require_fallback(
      [](Scripted&, const Tensor& z) {
        const Tensor before = z.sin();
        const Tensor goal = z.detach().exp();
        goal.accessor<float, 2>()[1][2] = 5;
        return before * goal;
      },
      "writes through a pointer");
  require_fallback(
      [](Scripted&, const Tensor& z) {
        const Tensor own = z.detach() * 2;
        const auto* const first = own.const_data_ptr<float>();
        own.add_(1);
        return z * *first;
      },
      "has taken a pointer");
}

TEST_CASE("Indexing a real tensor by a computed mask, into an out argument, runs eagerly", "[capture]") {
  require_fallback(
      [table = torch::arange(3, torch::kFloat)](Scripted&, const Tensor& z) {
        Tensor picked = torch::empty({0});
        torch::index_out(picked, table, c10::List<std::optional<Tensor>>{z[0] > 0});
        return z * (picked.sum() + 1);
      },
      "out argument");
}

TEST_CASE("An absolute offset into a parameter is never replayed", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [weight = self.register_parameter("weight", torch::ones({}))](const Tensor& x, const Tensor&) {
      return Output{{weight.as_strided({}, {}, 0) * x.sum()}};
    };
  };
  require_fallback({script, classified_rows(160)}, "aten::as_strided");
}

TEST_CASE("Training is eager if another library holds the dispatch key", "[capture]") {
  if (support::passed_on({1})) return;  // in a process of its own, where nothing has recorded yet
  torch::Library other{torch::Library::IMPL, "_", c10::DispatchKey::TESTING_ONLY_GenericMode, __FILE__, __LINE__};
  other.fallback(torch::CppFunction::makeFallthrough());
  require_fallback({classifier(), classified_rows(160)}, "another library");
}

TEST_CASE("Steps are replayed beside a library that has fake tensors", "[capture]") {
  if (support::passed_on({1})) return;
  torch::Library other{torch::Library::IMPL, "_", c10::DispatchKey::Fake, __FILE__, __LINE__};
  other.fallback(torch::CppFunction::makeFallthrough());
  require_replayed({classifier(), classified_rows(160)}, 19);
}

TEST_CASE("A step can catch the failure of a factorization", "[capture]") {
  require_fallback(
      [](Scripted& self, const Tensor& z) {
        try {
          return z.mm(torch::linalg_cholesky(z.t().mm(z) + torch::eye(3) * (self.batch_idx < 9 ? 1 : -99)));
        } catch (const c10::Error&) {
          return z;
        }
      },
      "may throw");
}

TEST_CASE("A step that overwrites what backward needs throws, as it does eagerly", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [layer = self.add(torch::nn::Linear(6, 3))](const Tensor& x, const Tensor&) mutable {
      const Tensor z = layer(x);
      x.narrow(1, 0, 2).zero_();
      return Output{{z.sum()}};
    };
  };
  CHECK_THROWS_WITH(train({script, classified_rows(8)}, fulmen::Compiled{}), ContainsSubstring("inplace operation"));
}

TEST_CASE("A write to a large buffer is replayed, unless the step has used that", "[capture]") {
  const auto script = [](bool uses_it) -> Script {
    return [=](Scripted& self) {
      classifier([=, bank = self.register_buffer("bank", torch::zeros({100'000, 3}))](Scripted&, const Tensor& z) {
        const Tensor logits = uses_it ? z + bank.sum(0) : z;
        bank.index_copy_(0, torch::arange(8), z.detach());
        return logits;
      })(self);
    };
  };
  require_replayed({script(false), classified_rows(160)}, 19);
  require_fallback({script(true), classified_rows(160)}, "over 1 MiB");
}

TEST_CASE("A custom operation that vouches for its schema is replayed", "[capture]") {
  const Script script = classifier([](Scripted&, const Tensor& z) { return z + call("compliant", z); });
  require_replayed({script, classified_rows(80)}, 6);
}

TEST_CASE("An operation whose shape changes without notice is an error", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [weight = self.register_parameter("weight", torch::ones({}))](const Tensor& x, const Tensor&) {
      return Output{{call("lying", x * weight).sum() * weight}};
    };
  };
  Experiment experiment{script, std::vector(6, Batch{torch::ones({2}), torch::ones({2})})};
  experiment.batches.emplace_back(torch::arange(2.0), torch::ones({2}));
  CHECK_THROWS_WITH(train(experiment, fulmen::Captured{}),
                    ContainsSubstring("capture_tests::lying returned another shape"));
}

TEST_CASE("A step with effects that a replay would miss runs eagerly", "[capture]") {
  Tensor kept;
  require_fallback([&](Scripted&, const Tensor& z) { return kept = z.exp(), z; }, "keeps a tensor that requires");

  const Script hook = [](Scripted& self) { self.parameters()[0].register_hook([](const Tensor& g) { return g * 2; }); };
  require_fallback({classifier() + hook, classified_rows(160)}, "register_hook");
}

TEST_CASE("Batches, outputs and gradients that cannot be replayed run eagerly", "[capture]") {
  Experiment experiment{classifier(), classified_rows(160)};
  SECTION("a sparse batch") {
    for (auto& [x, y] : experiment.batches) x = x.to_sparse();
    require_fallback(experiment, "sparse");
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
    require_fallback(experiment, "register_hook");
  }
}

TEST_CASE("Steps that are mostly eager get one warning, even if never three in a row", "[capture]") {
  const Script script =
      classifier([](Scripted& self, const Tensor& z) { return self.batch_idx % 3 == 0 ? z : z * z.quantile(0.5); });
  const Outcome outcome = require_as_eager({script, classified_rows(2640)});
  CHECK(outcome.stats.eager == 220);
  REQUIRE(outcome.warnings.size() == 1);
  CHECK_THAT(outcome.warnings[0], ContainsSubstring("aten::quantile"));
}

TEST_CASE("A bad batch throws LibTorch's error in every kind of step, and the run goes on", "[capture]") {
  const std::size_t bad_step = GENERATE(0, 6);  // while recording and replaying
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
  CHECK(trainer.accelerator().strategy().stats().replayed == 9);
  CHECK(distance(model.parameters(), {eager.state.begin(), eager.state.end() - 1}) == 0);
}

TEST_CASE("Captured and Compiled refuse options that make no sense", "[capture]") {
  CHECK_THROWS_WITH(fulmen::Captured{{.max_recordings = -1}}, "[Captured] max_recordings must be at least 1, got -1.");
  CHECK_THROWS_WITH(fulmen::Compiled{{.max_recordings = 0}}, "[Compiled] max_recordings must be at least 1, got 0.");
}

}  // namespace

}  // namespace fallback_test
