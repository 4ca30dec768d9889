#pragma once

// What both kinds of file must get right.

#include "support/pch.hpp"

#include "../../bench/support/tasks.hpp"
#include "graph/random_program.hpp"

namespace export_tests {

using namespace graph_tests;
using Forward = std::function<Tensors(const Tensors&)>;
using T = const Tensor&;
namespace nn = torch::nn;

/// The result and its gradients, as `eagerly` gives them.
inline Forward with_gradients(const Function& function) {
  return [=](Tensors inputs) {
    const torch::AutoGradMode gradients{true};
    Tensors leaves;
    for (Tensor& input : inputs) {
      if (input.is_floating_point()) input = leaves.emplace_back(input.detach().requires_grad_()).alias();
    }
    const Tensor result = function(inputs);
    const Tensors found = torch::autograd::grad({loss_from(result)}, leaves, {}, false, false, /*allow_unused=*/true);
    Tensors all{result.detach()};
    for (auto next = found.begin(); const Tensor& input : inputs) {
      const Tensor gradient = input.is_floating_point() ? *next++ : Tensor{};
      all.push_back(gradient.defined() ? gradient : torch::zeros({}));
    }
    return all;
  };
}

inline Tensors converted(Tensors inputs, torch::Dtype type) {
  for (Tensor& input : inputs) input = input.is_floating_point() ? input.to(type) : input;
  return inputs;
}

inline void require_close(const Tensors& got, const Tensors& expected) {
  REQUIRE(got.size() == expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    REQUIRE(got[i].sizes() == expected[i].sizes());
    REQUIRE(got[i].dtype() == expected[i].dtype());
    if (got[i].numel() == 0) continue;
    CHECK((got[i].to(torch::kDouble) - expected[i].to(torch::kDouble)).abs().max().item<double>() <= 1e-5);
  }
}

/// The loss of one of the benchmark's networks, in eval mode and with statistics that differ from the first ones.
struct Network {
  static constexpr std::array names{"tiny",        "odd",   "transformer", "gated",   "policy", "recurrent",
                                    "derivatives", "robot", "tower",       "atari",   "lstm",   "gpt",
                                    "unet",        "field", "fourier",     "physics", "audio",  "depthwise"};

  bench::Task task;
  nn::Module module;
  bench::networks::Loss loss;

  explicit Network(const std::string& name)
      : task{bench::task_named(name)}, loss{task.network(module, task.data.widths)} {
    module.to(task.data.inputs.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat);
    loss(batch(2)[0], batch(2)[1]);
    module.eval();
    forward = [this, has_derivatives = name == "derivatives" || name == "physics"](const Tensors& x) {
      const torch::AutoGradMode gradients{has_derivatives};
      return Tensors{loss(x[0], x[1]).detach()};
    };
  }

  [[nodiscard]] Tensors batch(std::int64_t rows) const {
    return {task.data.inputs.narrow(0, rows, rows), task.data.labels.narrow(0, rows, rows)};
  }

  Forward forward;
};

/// An interatomic potential: the energy of atoms that act on each other in pairs, and the forces.
struct Potential {
  nn::Linear filter{8, 6}, mix{6, 6}, head{6, 1};
  nn::LayerNorm norm{nn::LayerNormOptions{{6}}};

  Tensors operator()(const Tensors& x) {
    const torch::AutoGradMode gradients{true};
    const Tensor positions = x[0].detach().requires_grad_();
    const Tensor distances =
        ((positions.index({x[1][0]}) - positions.index_select(0, x[1][1])).square().sum(1, true) + 0.1).sqrt();
    const Tensor messages = torch::silu(filter((distances * torch::arange(1, 9)).sin() / distances));
    Tensor atoms = torch::zeros({positions.size(0), 6}).index_add(0, x[1][1], messages);
    atoms = atoms.scatter_add(0, x[1][0].unsqueeze(1).expand({-1, 6}), torch::gelu(mix(atoms)).index({x[1][1]}) * 0.1);
    const Tensor energy = torch::softplus(head(torch::elu(norm(atoms + filter->bias)))).mean();
    return {energy.detach(), -torch::autograd::grad({energy}, {positions})[0]};
  }

  static Tensors inputs(std::int64_t atoms, std::int64_t pairs) {
    return {torch::randn({atoms, 3}), torch::randint(atoms, {2, pairs})};
  }
};

/// Functions of a batch of matrices of 4 by 6.
inline void for_each_function(const std::function<void(const std::string&, const std::function<Tensors(T)>&)>& check) {
  check("functions", [](T x) -> Tensors {
    const Tensor u = x.tanh() * 0.8;
    const Tensor p = u + 1.5;
    return {x.abs(), u.acos(), u.asin(), x.atan(),       u.atanh(), x.ceil(),  x.floor(), x.round(),        x.cos(),
            x.sin(), u.tan(),  u.cosh(), u.sinh(),       x.erf(),   u.exp(),   u.expm1(), p.log(),          u.log1p(),
            -x,      x.sign(), x.sgn(),  p.reciprocal(), p.sqrt(),  p.rsqrt(), p.pow(u),  torch::pow(2, u), u.pow(3)};
  });
  check("rarer functions", [](T x) -> Tensors {
    return {(x * 3).trunc(), (x.abs() + 1).log2(), (x.abs() + 1).log10(), x * torch::linspace(-1, 2, 6),
            x.roll({1, -8}, {1, 2})};
  });
  check("averages at the edge", [](T x) -> Tensors {
    const Tensor image = x.unsqueeze(1);
    return {torch::avg_pool2d(image, 3, 2, 0, /*ceil_mode=*/true), torch::avg_pool2d(image, 3, 2, 1, true),
            torch::avg_pool2d(image, 3, 2, 1, false, /*count_include_pad=*/false),
            torch::avg_pool2d(image, 2, 2, 0, false, true, /*divisor_override=*/3)};
  });
  check("attention whose query is its key", [attention = nn::MultiheadAttention{6, 2}](T x) mutable -> Tensors {
    const Tensor placed = x.transpose(0, 1) + 1;
    return {std::get<0>(attention(placed, placed, x.transpose(0, 1)))};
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
    return {x.sum(1, true),
            x.mean(),
            x.mean(0),
            x.amax({1, 2}),
            x.amin(1),
            x.max(),
            get<0>(x.max(1)),
            get<1>(x.min(2)),
            x.argmax(2),
            x.argmin(),
            x.logsumexp(2),
            x.var(1),
            x.std({0, 2}),
            torch::linalg_vector_norm(x, 2, {2}),
            nn::functional::normalize(x),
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
  check("whole quotients", [](T x) -> Tensors {
    const Tensor whole = (x * 9).to(torch::kLong);
    return {torch::floor_divide(whole, -4), whole.remainder(-4), whole.fmod(4), torch::floor_divide(x, 0.3),
            x.div(-0.7, "trunc"),           x.remainder(0.25),   x.fmod(0.25)};
  });
  check("large integers", [](T x) -> Tensors {
    const Tensor large = (x * 2).to(torch::kLong) * 1'500'000'000;
    return {large.clamp_min(0), large.clamp_max(1), large.relu(), large.amax(2),
            large.amin({1, 2}), large.abs(),        large.sum(1)};
  });
  check("small numbers", [](T x) -> Tensors {
    const Tensor tiny = (x.abs() + 1) * 1e-9;
    const Tensor far = x.clamp(-1, 1) - 20;
    return {tiny.log1p() / tiny,
            tiny.expm1() / tiny,
            (-(-tiny).expm1()).log(),
            far.sigmoid().log(),
            torch::stack({x * 0 - INFINITY, x * 0 - 300}).logsumexp(0),
            (x * 1e30).hypot(x * 1e30) * 1e-30};
  });
  check("masks", [](T x) -> Tensors {
    const std::int64_t length = x.size(2);
    return {x.mT().matmul(x).masked_fill(torch::ones({length, length}, torch::kBool).triu(1), -INFINITY).softmax(2)};
  });
  check("pooling", [](T x) -> Tensors {
    namespace F = nn::functional;
    const Tensor images = x.unsqueeze(1);
    return {torch::max_pool1d(x, 2), torch::adaptive_avg_pool2d(images, {2, 3}),
            torch::upsample_nearest2d(images, {7, 10}),
            F::interpolate(images, F::InterpolateFuncOptions{}
                                       .scale_factor(std::vector{2.0, 2.0})
                                       .recompute_scale_factor(false)
                                       .mode(torch::kBilinear)
                                       .align_corners(false))};
  });
  check("a loss of probabilities", [](T x) -> Tensors {
    return with_gradients(
        [](const Tensors& y) { return torch::binary_cross_entropy(y[0].sigmoid(), y[0].detach().cos().abs()); })({x});
  });
  check("the gradient of adaptive pooling", [](T x) -> Tensors {
    return with_gradients([](const Tensors& y) { return torch::adaptive_avg_pool2d(y[0].unsqueeze(1), {2, 3}); })({x});
  });
}

}  // namespace export_tests
