// Compiled alone, so that other tests do without ONNX's headers.
#include "support/pch.hpp"

#ifdef FULMEN_ONNX_RUNTIME

#define ONNX_NAMESPACE onnx
#define ONNX_ML 1
#include <onnx/checker.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <fulmen/onnx.hpp>

#include "../../bench/support/networks.hpp"
#include "support/perceptron.hpp"
#include "support/temp_dir.hpp"
#include "support/transformer.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;
using Inputs = std::function<Tensors(std::int64_t rows)>;
using T = const Tensor&;
namespace nn = torch::nn;

Tensors run_file(const std::filesystem::path& path, const Tensors& inputs) {
  static const std::map<ONNXTensorElementDataType, torch::Dtype> types{
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, torch::kFloat},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, torch::kLong},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, torch::kBool}};
  const Ort::Env environment{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session{environment, path.c_str(), Ort::SessionOptions{}};
  Ort::IoBinding binding{session};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  for (std::size_t i = 0; const Tensor& input : inputs) {
    const auto type = std::ranges::find_if(types, [&](const auto& each) { return each.second == input.scalar_type(); });
    binding.BindInput((inputs.size() == 1 ? "input" : fmt::format("input_{}", i++)).c_str(),
                      Ort::Value::CreateTensor(memory, input.data_ptr(), input.nbytes(), input.sizes().data(),
                                               input.sizes().size(), type->first));
  }
  for (const std::string& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), memory);
  session.Run(Ort::RunOptions{}, binding);
  Tensors outputs;
  for (Ort::Value& value : binding.GetOutputValues()) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    outputs.push_back(
        torch::from_blob(value.GetTensorMutableRawData(), info.GetShape(), types.at(info.GetElementType())).clone());
  }
  return outputs;
}

/// Exports with two rows, and compares ONNX Runtime with LibTorch at other sizes.
void require_exported(const std::string& name, const Function& function, const Inputs& inputs) {
  INFO(name);
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  torch::manual_seed(0);
  CHECK_NOTHROW([&] {
    fulmen::export_onnx(path, function, inputs(2));
    onnx::checker::check_model(path.string(), /*full_check=*/true);
    for (const std::int64_t rows : {1, 5, 32}) {
      const Tensors given = inputs(rows);
      const Tensors got = run_file(path, given);
      const Tensors expected = function(given);
      REQUIRE(got.size() == expected.size());
      for (std::size_t i = 0; i < got.size(); ++i) {
        CAPTURE(rows, i);
        REQUIRE(got[i].sizes() == expected[i].sizes());
        REQUIRE(got[i].dtype() == expected[i].dtype());
        CHECK((got[i].to(torch::kDouble) - expected[i].to(torch::kDouble)).abs().max().item<double>() <= 1e-5);
      }
    }
  }());
}

Tensor random_rows(std::int64_t rows, std::vector<std::int64_t> shape) {
  shape.insert(shape.begin(), rows);
  return torch::randn(shape);
}

void require_exported(const std::string& name, const std::vector<std::int64_t>& row,
                      const std::function<Tensors(T)>& function) {
  require_exported(
      name, [&](const Tensors& x) { return function(x[0]); },
      [&](std::int64_t rows) { return Tensors{random_rows(rows, row)}; });
}

/// With statistics that differ from the first ones.
void require_exported(const std::string& name, const std::vector<std::int64_t>& row, nn::Sequential layers) {
  layers->forward(random_rows(8, row) + 1);
  layers->eval();
  require_exported(name, row, [&](T x) { return Tensors{layers->forward(x)}; });
}

TEST_CASE("The benchmark's networks and their losses run in ONNX Runtime", "[onnx]") {
  namespace networks = bench::networks;
  const auto check = [](const std::string& name, auto network, const networks::Widths& widths, const Inputs& inputs) {
    nn::Module module;
    const networks::Loss loss = network(module, widths);
    loss(inputs(4)[0], inputs(4)[1]);
    module.eval();
    require_exported(
        name,
        [&](const Tensors& x) {
          const torch::AutoGradMode derivatives{name == "derivatives"};
          return Tensors{loss(x[0], x[1]).detach()};
        },
        inputs);
  };
  const auto classes = [](const networks::Widths& row) {
    return [=](std::int64_t rows) { return Tensors{random_rows(rows, row), torch::randint(4, {rows})}; };
  };
  const auto numbers = [](std::int64_t first, std::int64_t second) {
    return [=](std::int64_t rows) { return Tensors{torch::randn({rows, first}), torch::rand({rows, second})}; };
  };
  check("mlp", networks::perceptron<torch::relu>, {784, 256, 128, 10}, classes({784}));
  check("odd", networks::perceptron<networks::exact_gelu>, {37, 101, 53, 7}, classes({37}));
  check("conv", networks::convolutional, {}, classes({1, 28, 28}));
  check("transformer", networks::transformer, {},
        [](std::int64_t rows) { return torch::randint(64, {2, rows, 16}).unbind(); });
  check("gated", networks::gated, {}, classes({32}));
  check("policy", networks::policy, {}, numbers(17, 9));
  check("recurrent", networks::recurrent, {}, classes({16, 8}));
  check("derivatives", networks::physics_informed, {}, numbers(2, 2));
}

TEST_CASE("The examples' models run in ONNX Runtime", "[onnx]") {
  require_exported("perceptron", {3}, nn::Sequential{examples::Perceptron{3, 2}});
  require_exported(
      "generator", {16},
      nn::Sequential{nn::Linear{16, 32}, nn::BatchNorm1d{32}, nn::LeakyReLU{}, nn::Linear{32, 49}, nn::Tanh{}});
  examples::Transformer gpt{12, 2, 16};
  require_exported(
      "gpt", [&](const Tensors& x) { return Tensors{gpt.forward(x[0])}; },
      [](std::int64_t rows) { return Tensors{torch::randint(256, {rows, 10})}; });
}

TEST_CASE("Layers run in ONNX Runtime", "[onnx]") {
  require_exported(
      "images", {4, 12, 12},
      nn::Sequential{nn::Conv2d{nn::Conv2dOptions{4, 6, 3}.groups(2).padding(2).dilation(2)}, nn::GroupNorm{2, 6},
                     nn::PReLU{}, nn::AvgPool2d{2}, nn::ConvTranspose2d{nn::ConvTranspose2dOptions{6, 2, 2}.stride(2)},
                     nn::ZeroPad2d{nn::ZeroPad2dOptions{{1, 2, 3, 0}}}, nn::InstanceNorm2d{2}, nn::Dropout{},
                     nn::MaxPool2d{nn::MaxPool2dOptions{2}.ceil_mode(true)}, nn::AdaptiveAvgPool2d{2}, nn::Flatten{}});
  require_exported("a last window in the padding", {2, 5, 6},
                   [](T x) { return Tensors{torch::max_pool2d(x, 2, 2, 1, 1, true)}; });
  require_exported("signals", {2, 20},
                   nn::Sequential{nn::Conv1d{2, 3, 4}, nn::ELU{}, nn::MaxPool1d{2}, nn::AdaptiveAvgPool1d{1}});
  nn::LSTM lstm{nn::LSTMOptions{3, 5}.num_layers(2).bidirectional(true).batch_first(true)};
  require_exported("LSTM", {4, 3}, [&](T x) {
    const auto [all, last] = lstm(x);
    return Tensors{all, get<0>(last), get<1>(last)};
  });
  nn::GRU gru{nn::GRUOptions{3, 5}.batch_first(true)};
  require_exported("GRU", {4, 3}, [&](T x) { return Tensors{get<0>(gru(x))}; });
  nn::TransformerEncoderLayer encoder{nn::TransformerEncoderLayerOptions{8, 2}.dim_feedforward(16)};
  encoder->eval();
  require_exported("encoder", {5, 8}, [&](T x) { return Tensors{encoder(x.transpose(0, 1))}; });
}

TEST_CASE("Operations run in ONNX Runtime", "[onnx]") {
  const auto check = [](const std::string& name, const std::function<Tensors(T)>& function) {
    require_exported(name, {4, 6}, function);
  };
  check("functions", [](T x) -> Tensors {
    const Tensor u = x.tanh() * 0.8;
    const Tensor p = u + 1.5;
    return {x.abs(), u.acos(), u.asin(), x.atan(),       u.atanh(), x.ceil(),  x.floor(), x.round(),        x.cos(),
            x.sin(), u.tan(),  u.cosh(), u.sinh(),       x.erf(),   u.exp(),   u.expm1(), p.log(),          u.log1p(),
            -x,      x.sign(), x.sgn(),  p.reciprocal(), p.sqrt(),  p.rsqrt(), p.pow(u),  torch::pow(2, u), u.pow(3)};
  });
  check("activations", [](T x) -> Tensors {
    return {torch::gelu(x, "tanh"), torch::softplus(x, 2, 1), torch::hardtanh(x), torch::hardswish(x),
            torch::hardsigmoid(x),  torch::mish(x),           torch::selu(x),     torch::celu(x, 2),
            torch::log_sigmoid(x),  torch::relu6(x * 4),      x.softmax(1),       x.log_softmax(2)};
  });
  check("arithmetic", [](T x) -> Tensors {
    const Tensor y = x.sigmoid() + 1;
    const Tensor whole = (x * 5).to(torch::kLong);
    return {x.add(y, 2),
            x.sub(y, 3),
            1 - x,
            x / y,
            x.addcmul(x, y, 0.5),
            x.addcdiv(x, y),
            x.lerp(y, 0.3),
            x.clamp(-0.5, 0.2),
            x.clamp_min(0.1),
            x.maximum(-y),
            whole.div(3, "floor"),
            whole.div(3, "trunc"),
            whole / 4,
            whole * 0.5,
            torch::where(x > 0, x, y),
            x.masked_fill(x < -0.2, 3),
            x.matmul(y.transpose(1, 2)),
            x.matmul(torch::ones({6}))};
  });
  check("predicates", [](T x) -> Tensors {
    const Tensor whole = x.to(torch::kLong);
    return {whole == 0,
            whole != 0,
            whole < 0.5,
            x <= whole,
            x >= 0,
            ~(x > 0),
            (x > 0) & (x < 1),
            (x > 1) | (x < 0),
            x.sqrt().isnan(),
            (x > 1).any(2),
            (x > -1).all(1),
            (x > 0).sum(1),
            (x > 0) == (x > 1),
            (x > 0) * (x < 1),
            (x > 0) + (x > 1),
            (x > 2).max(),
            torch::where(x > 0, x > 1, x < -1)};
  });
  check("reductions", [](T x) -> Tensors {
    return {x.sum(1, true),   x.mean(),
            x.mean(0),        x.amax({1, 2}),
            x.amin(1),        x.max(),
            get<0>(x.max(1)), get<1>(x.min(2)),
            x.argmax(2),      x.argmin(),
            x.logsumexp(2),   x.var(1),
            x.std({0, 2}),    torch::linalg_vector_norm(x, 2, {2}),
            x.cumsum(2),      nn::functional::normalize(x),
            (x / 16).norm()};
  });
  check("views", [](T x) -> Tensors {
    const Tensor y = x * 2;
    return {x,
            y.permute({2, 0, 1}),
            y.select(1, 2),
            y.slice(2, 1, 6, 2),
            y.chunk(2, 2)[1],
            y.flatten(),
            y[0],
            y[-1],
            y.diagonal(0, 1, 2),
            y.unfold(2, 3, 1),
            y.unsqueeze(1).expand({-1, 3, -1, -1}),
            y.transpose(0, 1).reshape({-1, 3})};
  });
  check("writes", [](T x) -> Tensors {
    Tensor y = torch::zeros_like(x);
    y.select(2, 1).copy_(x.select(2, 0));
    y.slice(1, 2).add_(1);
    Tensor z = x + 1;
    z.relu_().select(1, 0).fill_(7);
    const Tensor last_cleared = x.clone();
    last_cleared[-1].zero_();
    return {y, z, x + last_cleared[0]};
  });
  check("movement", [](T x) -> Tensors {
    const Tensor picks = torch::tensor({3, 0, 0});
    return {torch::cat({x, -x}),
            torch::stack({x, -x}, 2),
            x.index_select(1, picks),
            x.index({torch::indexing::Slice{}, picks}),
            x.gather(2, x.argmax(2, true)),
            torch::one_hot(x.argmax(2), 6),
            x.tril(1),
            x.triu(),
            x.repeat({2, 1, 2}),
            x + torch::eye(4, 6),
            x + torch::arange(1, 13, 2),
            x.sum({1, 2}) + torch::arange(x.size(0)),
            x.new_full({x.size(0), 2}, 3),
            x / x.size(0)};
  });
}

TEST_CASE("What cannot be exported is named, and the file that was there stays", "[onnx]") {
  const support::TempDir folder;
  const std::filesystem::path path = folder / "model.onnx";
  const auto refusal = [&](const std::function<Tensor(T)>& function,
                           const Tensor& example = torch::ones({2, 3})) -> std::string {
    try {
      fulmen::export_onnx(path, function, example);
    } catch (const fulmen::MisconfigurationError& error) {
      return error.what();
    }
    return "exported";
  };
  nn::BatchNorm1d training{3};
  int calls = 0;
  CHECK_THAT(refusal([](T x) { return x.digamma(); }), ContainsSubstring("digamma"));
  for (const Tensor& ruined : {torch::full(3, NAN), torch::full(3, HUGE_VAL).requires_grad_()})
    CHECK_THAT(refusal([&](T x) { return x * ruined; }), ContainsSubstring("weight of shape [3] is not finite"));
  CHECK_THAT(refusal([](T x) { return x * x.sum().item<double>(); }), ContainsSubstring("item"));
  CHECK_THAT(refusal([](T x) { return x.nonzero(); }), ContainsSubstring("nonzero"));
  CHECK_THAT(refusal([](T x) { return torch::dropout(x, 0.5, true); }), ContainsSubstring("eval()"));
  CHECK_THAT(refusal([&](T x) { return training(x); }), ContainsSubstring("eval()"));
  CHECK(training->running_mean.equal(torch::zeros({3})));
  CHECK_THAT(refusal([](T x) { return x / std::sqrt(x.size(0)); }),
             ContainsSubstring("div") && ContainsSubstring("batch"));
  CHECK_THAT(refusal([](T x) { return x.slice(0, 0, 20).sum(0); }), ContainsSubstring("batch's size"));
  CHECK_THAT(refusal([](T x) { return x.slice(0, -1000).mean(0); }), ContainsSubstring("batch's size"));
  CHECK_THAT(refusal([](T x) { return x.split(5000)[0]; }, torch::ones({6000, 3})), ContainsSubstring("batch's size"));
  CHECK_THAT(refusal([](T x) { return x * (x.size(0) % 2); }), ContainsSubstring("batch's size"));
  CHECK_THAT(refusal([](T x) { return torch::ones({4}).dot(x); }, torch::ones({4})),
             ContainsSubstring("first dimension"));
  CHECK_THAT(refusal([&](T x) { return x * ++calls; }), ContainsSubstring("from call to call"));
  CHECK_THAT(refusal([](T x) { return x.to(torch::kBFloat16); }), ContainsSubstring("BFloat16"));
  CHECK_THAT(refusal([](T x) { return x; }, torch::ones({0, 3})), ContainsSubstring("no rows"));
  CHECK(std::filesystem::is_empty(folder.path()));

  CHECK(refusal([](T x) { return x + 1; }) == "exported");
  CHECK_THAT(refusal([](T x) { return x.digamma(); }), ContainsSubstring("no file is written"));
  CHECK(run_file(path, {torch::ones({1, 3})})[0].equal(torch::full({1, 3}, 2.0)));
}

}  // namespace

#else

TEST_CASE("Exported files run in ONNX Runtime", "[onnx]") { SKIP("ONNX or its runtime is not installed."); }

#endif
