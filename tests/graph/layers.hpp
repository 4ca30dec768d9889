#pragma once

// Layers of random shapes and options.

#include "support/pch.hpp"

#include <random>

#include "graph/harness.hpp"

namespace graph_tests {

struct Dice {
  std::mt19937 random;

  explicit Dice(unsigned seed) : random{seed} { torch::manual_seed(seed); }
  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>(random() % count); }
  std::int64_t from(std::initializer_list<std::int64_t> choices) { return choices.begin()[below(choices.size())]; }
  auto pick(const auto& items) { return items[random() % items.size()]; }
};

using LayerCheck = std::function<void(const std::string&, const Tensors&, const Function&)>;
using X = const Tensors&;

inline void for_each_convolution(Dice& dice, const LayerCheck& check) {
  for (int turn = 0; turn < 8; ++turn) {
    const bool suits_winograd = turn < 2;
    const bool is_transposed = turn % 2 == 1;
    const bool is_depthwise = turn >= 6;
    const std::int64_t groups = is_depthwise ? dice.from({3, 16, 37}) : dice.from({1, 1, 2});
    const auto channels = [&] {
      if (is_depthwise) return std::int64_t{1};
      return suits_winograd ? dice.from({32, 37, 70}) : dice.from({1, 3, 9, 20});
    };
    const std::int64_t in = channels();
    const std::int64_t out = channels();
    std::vector images{suits_winograd ? 5 : dice.from({1, 3}), groups * in};
    std::vector filters{groups * (is_transposed ? in : out), is_transposed ? out : in};
    std::vector<std::int64_t> stride;
    std::vector<std::int64_t> padding;
    std::vector<std::int64_t> dilation;
    std::vector<std::int64_t> extra;
    for (std::int64_t d = suits_winograd ? 2 : dice.from({1, 2, 2, 3}); d > 0; --d) {
      images.push_back(dice.from({7, 8, 9, 11}));
      filters.push_back(suits_winograd ? 3 : dice.from({1, 2, 3, 4}));
      stride.push_back(suits_winograd ? 1 : dice.from({1, 1, 2, 3}));
      dilation.push_back(suits_winograd ? 1 : dice.from({1, 1, 2}));
      padding.push_back(dice.below(3));
      extra.push_back(is_transposed ? dice.below(std::max(stride.back(), dilation.back())) : 0);
    }
    const Tensor given =
        dice.below(2) == 0 ? torch::randn(images) : torch::randn(images).movedim(1, -1).contiguous().movedim(-1, 1);
    const bool has_bias = dice.below(2) == 0;
    INFO(fmt::format("{} by {}, stride {}, padding {}, dilation {}, transposed {} and {}, {} groups", images, filters,
                     stride, padding, dilation, is_transposed, extra, groups));
    check("convolution", {given, torch::randn(filters), torch::randn({groups * out})}, [&](X x) {
      return torch::convolution(x[0], x[1], has_bias ? x[2] : Tensor{}, stride, padding, dilation, is_transposed, extra,
                                groups);
    });
  }
}

/// Calls `check(name, inputs, function)` for each kind of layer, where the operations of that name must have kernels.
inline void for_each_layer(unsigned seed, const LayerCheck& check) {
  Dice dice{seed};
  const std::int64_t n = dice.from({1, 2, 5});
  const std::int64_t c = dice.from({1, 3, 8});
  const std::int64_t h = dice.from({5, 6, 9});
  const std::int64_t w = dice.from({5, 8, 19});
  const Tensor images =
      torch::randn({n, c, h, w})
          .contiguous(seed % 4 == 3 ? torch::MemoryFormat::ChannelsLast : torch::MemoryFormat::Contiguous);
  const std::vector stride{dice.from({1, 1, 2}), dice.from({1, 1, 3})};
  const std::vector padding{dice.below(2), dice.below(2)};
  const std::vector size{dice.from({2, 3}), dice.from({2, 3})};
  const bool flag = dice.below(2) == 0;

  check("max_pool", {images}, [&](X x) { return torch::max_pool2d(x[0].relu(), size, stride, padding, 1, flag); });
  check("max_pool", {images}, [&](X x) { return torch::max_pool2d(x[0], 2); });
  check("max_pool", {images.where(images < 1.5, NAN).where(images > 0, -INFINITY)},
        [&](X x) { return torch::max_pool2d(x[0], size, stride, padding); });
  check("avg_pool", {images}, [&](X x) { return torch::avg_pool2d(x[0], size, stride, padding); });
  check("layer_norm", {images, torch::randn({h, w}), torch::randn({h, w})},
        [&](X x) { return flag ? torch::layer_norm(x[0], {h, w}, x[1], x[2]) : torch::layer_norm(x[0], {w}); });
  check("batch_norm", {flag ? images : images.reshape({-1, c}), torch::randn({c}), torch::randn({c})}, [&](X x) {
    const Tensor means = x[1].detach().clone();
    const Tensor variances = x[2].detach().exp();
    const Tensor normal = torch::batch_norm(x[0], x[1], x[2], means, variances, true, 0.3, 1e-5, false);
    return torch::cat({normal.flatten(), means, variances});
  });

  check("batch_norm", {images, torch::randn({c}), torch::randn({c})}, [&](X x) {
    return torch::batch_norm(x[0], x[1], x[2], x[2].detach() * 2, x[1].detach().exp(), false, 0.3, 1e-5, false);
  });
  check("group_norm",
        {images.repeat({1, 3, 1, 1}).add(torch::randn({3 * c, h, w})), torch::randn({3 * c}), torch::randn({3 * c})},
        [&](X x) { return flag ? torch::group_norm(x[0], 3, x[1], x[2]) : torch::group_norm(x[0], c); });
  check("batch_norm", {images, torch::randn({c})},
        [&](X x) { return torch::instance_norm(x[0], x[1], {}, {}, {}, true, 0.1, 1e-5, false); });
  check("rsqrt", {images, torch::randn({w})}, [&](X x) { return torch::rms_norm(x[0], {w}, x[1], 1e-5); });
  const Tensor volumes = torch::randn({n, c, 4, h, w});
  check("max_pool", {volumes}, [&](X x) { return torch::max_pool3d(x[0], size[0], stride[0], padding[0], 1, flag); });
  check("avg_pool", {volumes}, [&](X x) { return torch::avg_pool3d(x[0], size[0], stride[0], padding[0]); });
  for (const Tensor& given : {images.select(2, 0), images, volumes}) {
    namespace F = torch::nn::functional;
    const auto dims = static_cast<std::size_t>(given.dim() - 2);
    const auto options = F::InterpolateFuncOptions{}.recompute_scale_factor(false);
    check("upsample", {given}, [&](X x) {
      return F::interpolate(x[0],
                            F::InterpolateFuncOptions{options}.scale_factor(std::vector<double>(dims, flag ? 2 : 3)));
    });
    check("upsample", {given}, [&](X x) {
      const std::array<F::InterpolateFuncOptions::mode_t, 3> modes{torch::kLinear, torch::kBilinear, torch::kTrilinear};
      auto own = options;
      seed % 2 == 0 ? own.scale_factor(std::vector(dims, 1.5)) : own.size(std::vector<std::int64_t>(dims, 7));
      return F::interpolate(x[0], own.mode(modes.at(dims - 1)).align_corners(flag));
    });
    if (dims == 3) continue;
    std::vector<std::int64_t> margins{size[0], padding[0], 1, size[1]};
    margins.resize(2 * dims);
    check("pad", {given},
          [&](X x) { return torch::pad(x[0], margins, "reflect") + torch::pad(x[0], margins, "replicate"); });
  }
  check("pad", {images}, [&](X x) { return torch::pad(x[0], {2, -1, -2, 1}); });
  for_each_convolution(dice, check);

  const std::int64_t layers = dice.from({1, 2});
  const std::int64_t states = layers * (flag ? 2 : 1);
  for (const std::int64_t gates : {3, 4}) {
    Tensors inputs{torch::randn({h, n, 6}), torch::randn({states, n, 6}), torch::randn({states, n, 6})};
    for (std::int64_t i = 0; i < states; ++i) {
      inputs.insert(inputs.end(),
                    {torch::randn({gates * 6, flag && i >= 2 ? 12 : 6}) / 3, torch::randn({gates * 6, 6}) / 3,
                     torch::randn({gates * 6}), torch::randn({gates * 6})});
    }
    check("mm", inputs, [&](X x) {
      const Tensors weights{x.begin() + 3, x.end()};
      if (gates == 3) return std::get<0>(torch::gru(x[0], x[1], weights, true, layers, 0, true, flag, false));
      const auto [all, hidden, cell] =
          torch::lstm(x[0].transpose(0, 1), {x[1], x[2]}, weights, true, layers, 0, true, flag, /*batch_first=*/true);
      return torch::cat({all.flatten(), hidden.flatten(), cell.flatten()});
    });
  }

  const Tensor mask = torch::rand({h, 7}) < 0.7;
  mask[0] = false;
  check("attention", {images.contiguous(), torch::randn({n, 7, c, w}), torch::randn({n, c, 7, w}), mask}, [&](X x) {
    const auto masked = seed % 3 == 0 ? std::optional{x[3]} : std::nullopt;
    return torch::scaled_dot_product_attention(x[0], x[1].transpose(1, 2), x[2], masked, 0, flag && !masked);
  });

  check("softmax", {images, mask.narrow(1, 0, 1)},
        [&](X x) { return torch::_safe_softmax(x[0].where(x[1], -INFINITY), -1); });

  const Tensor labels = torch::randint(w, {h});
  check("embedding", {torch::randn({w, c * 3}), labels},
        [&](X x) { return torch::embedding(x[0], x[1].expand({2, h}), flag ? 1 : -1); });
  check("gather", {torch::randn({h, w}), labels}, [&](X x) { return x[0].gather(1, x[1].unsqueeze(1)); });
  check("scatter_add", {torch::randn({h, w}), labels},
        [&](X x) { return x[0].scatter_add(1, x[1].unsqueeze(1), x[0].slice(1, 0, 1)); });
  check("index", {torch::randn({w, c}), labels},
        [&](X x) { return x[0].index({x[1] - 2}) + x[0].index_select(0, x[1]); });
  check("index", {torch::randn({w, c}), labels, torch::randn({h, c})},
        [&](X x) { return x[0].index_add(0, x[1], x[2]).index_put({x[1]}, x[2], /*accumulate=*/true); });
  check("index", {images, labels}, [&](X x) {
    using torch::indexing::Ellipsis;
    return x[0].index_add(3, x[1], x[0].index({Ellipsis, x[1] - 1}) * x[0].index_select(3, x[1]));
  });
  check("scatter_add", {torch::randn({w, c + 1}), labels, torch::randint(w, {h, c + 1})}, [&](X x) {
    const Tensor same = x[1].unsqueeze(1).expand({h, c + 1});
    return x[0].scatter_add(0, same, x[0].gather(0, x[2])).scatter_add(0, x[2], x[0].gather(0, same));
  });
  const std::int64_t reduction = dice.from({at::Reduction::None, at::Reduction::Mean, at::Reduction::Sum});
  check("nll_loss", {torch::randn({h, w}), labels, torch::rand({w})}, [&](X x) {
    return torch::cross_entropy_loss(x[0], x[1], flag ? x[2].detach() : Tensor{}, reduction, 2, seed % 2 * 0.1);
  });
}

}  // namespace graph_tests
